package limit

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/coppice-dev/coppice/internal/catalog"
	"github.com/coppice-dev/coppice/internal/cluster"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/store"
)

// generationSize bounds each of the two generations of tallies.
const generationSize = 1 << 16

// tallies know what the workspaces hold that have lately grown. Each starts
// from a measurement, or from nothing with its workspace, and then follows the hub.
type tallies struct {
	db      *store.DB
	apis    *catalog.Catalog
	keepFor time.Duration

	mu sync.Mutex
	// A tally that is used moves to young. At each turn, old is dropped and young takes its place.
	young, old map[logical.ID]*tally
	turning    bool
}

type tally struct {
	used usage
	// measured is the revision through which used was read, and not followed.
	measured int64
	pending  *measurement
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

func newTallies(db *store.DB, apis *catalog.Catalog, keepFor time.Duration) (*tallies, error) {
	t := &tallies{db: db, apis: apis, keepFor: keepFor}
	// It listens for as long as the store is open.
	_, err := db.OnChange(db.Revision(), []store.Range{store.Objects}, t.follow)
	return t, err
}

func (t *tallies) follow(event *store.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if event == nil {
		t.young, t.old = nil, nil
		return
	}
	resource, id, _ := object.PlaceOf(event.Key)
	found := t.find(id)
	switch {
	case resource == cluster.Resource && event.Old == nil:
		t.keep(id, &tally{})
	case resource == cluster.Resource && event.New == nil:
		t.drop(id)
	case resource != cluster.Resource && found != nil:
		by := weighEntry(resource, event.New)
		by.add(weighEntry(resource, event.Old), -1)
		found.apply(change{event.Revision, by})
	}
}

func (t *tally) apply(c change) {
	if t.pending != nil {
		t.pending.changes = append(t.pending.changes, c)
	} else if c.revision > t.measured {
		t.used.add(c.by, 1)
	}
}

func (t *tallies) find(id logical.ID) *tally { return cmp.Or(t.young[id], t.old[id]) }

func (t *tallies) drop(id logical.ID) {
	delete(t.young, id)
	delete(t.old, id)
}

func (t *tallies) keep(id logical.ID, kept *tally) {
	if t.young[id] == kept {
		return
	}
	if delete(t.old, id); len(t.young) >= generationSize {
		t.young, t.old = nil, t.young
	}
	if t.young == nil {
		t.young = map[logical.ID]*tally{}
	}
	// The id is a part of some longer text.
	t.young[logical.ID(strings.Clone(string(id)))] = kept
	if !t.turning {
		t.turning = true
		time.AfterFunc(t.keepFor, t.turn)
	}
}

func (t *tallies) turn() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.young, t.old = nil, t.young
	if t.turning = t.old != nil; t.turning {
		time.AfterFunc(t.keepFor, t.turn)
	}
}

// usage returns what a workspace holds, as of the hub's revision or later.
func (t *tallies) usage(ctx context.Context, id logical.ID) (usage, error) {
	t.mu.Lock()
	found := t.find(id)
	first := found == nil
	if first {
		found = &tally{pending: &measurement{done: make(chan struct{}), err: errMeasurePanicked}}
	}
	t.keep(id, found)
	used, pending := found.used, found.pending
	t.mu.Unlock()
	if pending == nil {
		return used, nil
	}

	if first {
		// Others may be waiting for it, and a large workspace may take longer than its client's patience.
		t.fill(t.db.Read(context.WithoutCancel(ctx)), id, found)
	}
	select {
	case <-pending.done:
	case <-ctx.Done():
		return used, ctx.Err()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return found.used, pending.err
}

var errMeasurePanicked = errors.New("measuring the workspace panicked")

func (t *tallies) fill(r *store.Reader, id logical.ID, into *tally) {
	var (
		pending  = into.pending
		used     usage
		revision int64
	)
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		defer close(pending.done)
		*into = tally{used: used, measured: revision}
		for _, c := range pending.changes {
			into.apply(c)
		}
		if pending.err != nil && t.find(id) == into {
			t.drop(id)
		}
	}()
	prefixes, err := t.apis.Prefixes(r, id, "", nil)
	if err == nil {
		used, revision, err = measure(r, prefixes)
	}
	pending.err = err
}
