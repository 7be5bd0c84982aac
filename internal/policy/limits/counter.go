package limits

import (
	"cmp"
	"strings"
	"sync"
	"time"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// generationSize bounds each of the two generations of counters.
const generationSize = 1 << 16

// scope is what one counter counts: a tenant's workspaces on this shard, or one workspace alone.
type scope struct {
	id     logicalcluster.ID
	tenant bool
}

// counters are the usage counters. They know what the tenants hold that have lately written. Each starts
// from a measurement, or from nothing with its tenant, and then follows the watch broadcaster.
type counters struct {
	db *kv.DB
	// prefixes returns where a workspace's counted keys lie.
	prefixes func(*kv.Reader, logicalcluster.ID) ([]kv.Prefix, error)
	keepFor  time.Duration

	mu sync.Mutex
	// A counter that is used moves to young. At each rotation, old is dropped and young takes its place.
	young, old map[scope]*counter
	timerSet   bool
	// memberOf has the counter of each workspace that is in a tenant's members.
	memberOf map[logicalcluster.ID]*counter
	// touched are the tenants that have gained or lost a member at one revision.
	touched   []logicalcluster.ID
	touchedAt int64
}

type counter struct {
	scope
	members map[logicalcluster.ID]struct{}
	used    usage
	// measured is the revision through which used was read, and not followed.
	measured int64
	pending  *measurement

	history history
	remote  remoteUsage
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

// start has the counters listen for as long as the store is open.
func (t *counters) start() error {
	_, err := t.db.OnChange(t.db.Revision(), append([]kv.Range{directory.Members, kv.Hidden}, counted...), t.follow)
	return err
}

// follow counts one change, without reading the store. A nil event means that changes were missed, and drops all counters.
func (t *counters) follow(event *kv.Event) {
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
	if kv.Hidden.Contains(event.Key) {
		t.followSeal(event)
		return
	}
	resource, id := placeOf(event.Key)
	if _, sealed := t.db.IsHidden(string(id)); sealed && !kv.Deleted.Contains(event.Key) {
		return // it is a copy, and the original counts
	}
	if resource == directory.Resource {
		t.followCluster(id, event)
	}
	written := weighEntry(resource, event.New)
	by := written
	by.add(weighEntry(resource, event.Old), -1)
	for _, found := range [...]*counter{t.find(scope{id, true}), t.memberOf[id], t.find(scope{id, false})} {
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

// followSeal has a workspace that comes or goes with all that it holds measured again, and its tenant too.
func (t *counters) followSeal(event *kv.Event) {
	if len(cmp.Or(event.New, event.Old).Value) == 0 {
		return
	}
	id := logicalcluster.ID(kv.Hidden.Split(event.Key)[0])
	if tenant := t.memberOf[id]; tenant != nil {
		t.drop(tenant.scope)
	}
	t.drop(scope{id, true})
	t.drop(scope{id, false})
}

// followMember comes before the event of a LogicalCluster that is written, and after that of one that is deleted.
func (t *counters) followMember(event *kv.Event) {
	segments := directory.Members.Split(event.Key)
	tenant, id := logicalcluster.ID(segments[0]), logicalcluster.ID(segments[1])
	t.touched = append(t.touched, tenant)
	switch found := t.find(scope{tenant, true}); {
	case found == nil:
	case event.New != nil:
		t.addMember(found, id)
	case t.memberOf[id] == found:
		delete(found.members, id)
		delete(t.memberOf, id)
	}
}

func (t *counters) followCluster(id logicalcluster.ID, event *kv.Event) {
	switch {
	case event.Old == nil && len(t.touched) == 0:
		t.keep(&counter{scope: scope{id, true}})
	case event.Old != nil && len(t.touched) > 0:
		// It has gone from one tenant to another with all that it holds. Both are measured again.
		for _, tenant := range append(t.touched, id) {
			t.drop(scope{tenant, true})
		}
	}
}

func (t *counters) addMember(tenant *counter, id logicalcluster.ID) {
	if tenant.members == nil {
		tenant.members = map[logicalcluster.ID]struct{}{}
	}
	if t.memberOf == nil {
		t.memberOf = map[logicalcluster.ID]*counter{}
	}
	id = detached(id)
	tenant.members[id], t.memberOf[id] = struct{}{}, tenant
}

// detached returns an id that keeps no longer text alive.
func detached(id logicalcluster.ID) logicalcluster.ID {
	return logicalcluster.ID(strings.Clone(string(id)))
}

func (t *counter) apply(c change) {
	if t.pending != nil {
		t.pending.changes = append(t.pending.changes, c)
	} else if c.revision > t.measured {
		t.used.add(c.by, 1)
	}
}

// settle takes the result of a measurement, and adds the changes that came too late for that to see.
func (t *counter) settle(used usage, revision int64) {
	changes := t.pending.changes
	t.used, t.measured, t.pending = used, revision, nil
	for _, c := range changes {
		t.apply(c)
	}
}

func (t *counters) find(s scope) *counter { return cmp.Or(t.young[s], t.old[s]) }

func (t *counters) drop(s scope) {
	if found := t.find(s); found != nil {
		t.forgetMembers(found)
	}
	delete(t.young, s)
	delete(t.old, s)
}

func (t *counters) forgetMembers(tenant *counter) {
	for id := range tenant.members {
		if t.memberOf[id] == tenant {
			delete(t.memberOf, id)
		}
	}
	if len(t.memberOf) == 0 {
		t.memberOf = nil // a map never shrinks
	}
}

func (t *counters) keep(kept *counter) {
	if t.young[kept.scope] == kept {
		return
	}
	delete(t.old, kept.scope)
	if len(t.young) >= generationSize {
		t.age()
	}
	if t.young == nil {
		t.young = map[scope]*counter{}
	}
	kept.id = detached(kept.id)
	t.young[kept.scope] = kept
	if !t.timerSet {
		t.timerSet = true
		time.AfterFunc(t.keepFor, t.rotate)
	}
}

func (t *counters) age() {
	for _, unused := range t.old {
		t.forgetMembers(unused)
	}
	t.young, t.old = nil, t.young
}

func (t *counters) rotate() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.age()
	t.timerSet = t.old != nil
	if t.timerSet {
		time.AfterFunc(t.keepFor, t.rotate)
	}
}
