package limits

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// generationSize bounds each of the two generations of tallies.
const generationSize = 1 << 16

// scope is what one tally counts: a tenant's workspaces on this shard, or one workspace alone.
type scope struct {
	id     logicalcluster.ID
	tenant bool
}

// tallies know what the tenants hold that have lately written. Each starts
// from a measurement, or from nothing with its tenant, and then follows the hub.
type tallies struct {
	db *kv.DB
	// prefixes returns where a workspace's counted keys lie.
	prefixes func(*kv.Reader, logicalcluster.ID) ([]kv.Prefix, error)
	keepFor  time.Duration

	mu sync.Mutex
	// A tally that is used moves to young. At each turn, old is dropped and young takes its place.
	young, old map[scope]*tally
	turning    bool
	// memberOf has the tally of each workspace that is in a tenant's members.
	memberOf map[logicalcluster.ID]*tally
	// touched are the tenants that have gained or lost a member at one revision.
	touched   []logicalcluster.ID
	touchedAt int64
}

type tally struct {
	scope
	members map[logicalcluster.ID]struct{}
	used    usage
	// measured is the revision through which used was read, and not followed.
	measured int64
	pending  *measurement

	history history
	abroad  abroad
}

// measurement keeps the changes that come while it reads, since it may or may not see them.
type measurement struct {
	changes []change
	done    chan struct{}
	err     error
}

type change struct {
	revision int64
	by       usage
}

// start has the tallies listen for as long as the store is open.
func (t *tallies) start() error {
	_, err := t.db.OnChange(t.db.Revision(), append([]kv.Range{directory.Members}, counted...), t.follow)
	return err
}

func (t *tallies) follow(event *kv.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if event == nil {
		t.young, t.old, t.memberOf = nil, nil, nil
		return
	}
	if event.Revision != t.touchedAt {
		t.touched, t.touchedAt = nil, event.Revision
	}
	if directory.Members.Contains(event.Key) {
		t.followMember(event)
		return
	}
	resource, id := placeOf(event.Key)
	if resource == directory.Resource {
		t.followCluster(id, event)
	}
	written := weighEntry(resource, event.New)
	by := written
	by.add(weighEntry(resource, event.Old), -1)
	for _, found := range [...]*tally{t.find(scope{id, true}), t.memberOf[id], t.find(scope{id, false})} {
		if found != nil {
			found.apply(change{event.Revision, by})
			found.history.written += written[Bytes]
		}
	}
	if resource == directory.Resource && event.New == nil {
		t.drop(scope{id, true})
		t.drop(scope{id, false})
	}
}

// followMember comes before the event of a LogicalCluster that is written, and after that of one that is deleted.
func (t *tallies) followMember(event *kv.Event) {
	segments := directory.Members.Split(event.Key)
	tenant, id := logicalcluster.ID(segments[0]), logicalcluster.ID(segments[1])
	t.touched = append(t.touched, tenant)
	switch found := t.find(scope{tenant, true}); {
	case found == nil:
	case event.New != nil:
		t.enrol(found, id)
	case t.memberOf[id] == found:
		delete(found.members, id)
		delete(t.memberOf, id)
	}
}

func (t *tallies) followCluster(id logicalcluster.ID, event *kv.Event) {
	switch {
	case event.Old == nil && len(t.touched) == 0:
		t.keep(&tally{scope: scope{id, true}})
	case event.Old != nil && len(t.touched) > 0:
		// It has gone from one tenant to another with all that it holds. Both are measured again.
		for _, tenant := range append(t.touched, id) {
			t.drop(scope{tenant, true})
		}
	}
}

func (t *tallies) enrol(tenant *tally, id logicalcluster.ID) {
	if tenant.members == nil {
		tenant.members = map[logicalcluster.ID]struct{}{}
	}
	if t.memberOf == nil {
		t.memberOf = map[logicalcluster.ID]*tally{}
	}
	id = own(id)
	tenant.members[id], t.memberOf[id] = struct{}{}, tenant
}

// own returns an id that keeps no longer text alive.
func own(id logicalcluster.ID) logicalcluster.ID { return logicalcluster.ID(strings.Clone(string(id))) }

func (t *tally) apply(c change) {
	if t.pending != nil {
		t.pending.changes = append(t.pending.changes, c)
	} else if c.revision > t.measured {
		t.used.add(c.by, 1)
	}
}

func (t *tallies) find(s scope) *tally { return cmp.Or(t.young[s], t.old[s]) }

func (t *tallies) drop(s scope) {
	if found := t.find(s); found != nil {
		t.dismiss(found)
	}
	delete(t.young, s)
	delete(t.old, s)
}

func (t *tallies) dismiss(tenant *tally) {
	for id := range tenant.members {
		if t.memberOf[id] == tenant {
			delete(t.memberOf, id)
		}
	}
	if len(t.memberOf) == 0 {
		t.memberOf = nil // a map never shrinks
	}
}

func (t *tallies) keep(kept *tally) {
	if t.young[kept.scope] == kept {
		return
	}
	delete(t.old, kept.scope)
	if len(t.young) >= generationSize {
		t.age()
	}
	if t.young == nil {
		t.young = map[scope]*tally{}
	}
	kept.id = own(kept.id)
	t.young[kept.scope] = kept
	if !t.turning {
		t.turning = true
		time.AfterFunc(t.keepFor, t.turn)
	}
}

func (t *tallies) age() {
	for _, unused := range t.old {
		t.dismiss(unused)
	}
	t.young, t.old = nil, t.young
}

func (t *tallies) turn() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.age()
	t.turning = t.old != nil
	if t.turning {
		time.AfterFunc(t.keepFor, t.turn)
	}
}

// get returns a tally that is as of the hub's revision or later. Its fields need the lock.
func (t *tallies) get(ctx context.Context, s scope) (*tally, error) {
	t.mu.Lock()
	found := t.find(s)
	first := found == nil
	if first {
		found = &tally{scope: s, pending: &measurement{done: make(chan struct{}), err: errMeasurePanicked}}
	}
	t.keep(found)
	pending := found.pending
	t.mu.Unlock()
	if pending == nil {
		return found, nil
	}
	if first {
		// Others may be waiting for it, and a large tenant may take longer than its client's patience.
		t.fill(t.db.Read(context.WithoutCancel(ctx)), s, found)
	}
	select {
	case <-pending.done:
		return found, pending.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (t *tallies) usage(ctx context.Context, s scope) (usage, error) {
	found, err := t.get(ctx, s)
	if err != nil {
		return usage{}, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return found.used, nil
}

var errMeasurePanicked = errors.New("measuring the tenant panicked")

func (t *tallies) fill(r *kv.Reader, s scope, into *tally) {
	var (
		pending  = into.pending
		used     usage
		revision int64
	)
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		defer close(pending.done)
		into.used, into.measured, into.pending = used, revision, nil
		for _, c := range pending.changes {
			into.apply(c)
		}
		if pending.err != nil && t.find(s) == into {
			t.drop(s)
		}
	}()
	ids, revision, err := t.workspacesOf(r, s, into)
	for i := 0; err == nil && i < len(ids); i++ {
		var prefixes []kv.Prefix
		if prefixes, err = t.prefixes(r, ids[i]); err == nil {
			var one usage
			one, err = measure(r, prefixes, revision)
			used.add(one, 1)
		}
	}
	pending.err = err
}

// workspacesOf returns those of a scope, with a revision after which the tally hears of all their changes.
func (t *tallies) workspacesOf(r *kv.Reader, s scope, into *tally) (ids []logicalcluster.ID, revision int64, _ error) {
	if s.tenant {
		for entry, err := range r.Scan(directory.Members.In(string(s.id))) {
			if err != nil {
				return nil, 0, err
			}
			ids = append(ids, logicalcluster.ID(directory.Members.Split(entry.Key)[1]))
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.find(s) != into {
		return append(ids, s.id), t.db.Revision(), nil // it has been dropped, and serves only those who wait for it
	}
	for _, id := range ids {
		t.enrol(into, id)
	}
	// The hub may be between two events of the revision that follows its own, and the last that it has told of is whole in etcd.
	return append(slices.Collect(maps.Keys(into.members)), s.id), max(t.db.Revision(), t.touchedAt), nil
}
