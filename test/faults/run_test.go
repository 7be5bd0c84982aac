package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/test/faults/internal/history"
)

const (
	workers = 6
	// lastName is that of the objects that end a run. Every watch must get as far as them.
	lastName = "last"
)

// run is clients at work on some servers of one store.
type run struct {
	t       *testing.T
	servers []*server
	// workspaces has ids.
	workspaces []string
	started    time.Time
	// began is a revision by which the workspaces had all their resources.
	began int64

	// generation chooses the names in use, and latest is the revision of a recent write. The rest count.
	generation, latest, clients, values, written atomic.Int64

	stopWork          context.CancelFunc
	working, watching sync.WaitGroup

	mu     sync.Mutex
	record history.History
}

// startRun makes the workspaces, and sets the clients going.
func startRun(t *testing.T, servers ...*server) *run {
	r := &run{t: t, servers: servers, started: time.Now(), record: history.History{Seed: *seed}}
	root := servers[0].Admin
	kit.ExportGadgets(root)
	for _, name := range []string{"east", "west"} {
		id := root.Post(kit.Workspaces, kit.Workspace(name, "")).Has(".status.phase", "Ready").Field(".spec.cluster")
		root.In(id).Create(kit.CRD("Widget", "Namespaced", "colour: {type: string}")).OK()
		root.In(id).Create(kit.Binding("gadgets", "root", "gadgets")).OK()
		r.workspaces = append(r.workspaces, id)
	}
	var empty document
	root.Get(kit.ConfigMaps).OK().Into(&empty)
	r.began = empty.revision()

	var working context.Context
	working, r.stopWork = context.WithCancel(t.Context())
	for range workers {
		c := r.newClient()
		r.working.Go(func() { c.work(working) })
	}
	east, west := r.workspaces[0], r.workspaces[1]
	for _, scope := range []history.Scope{
		{Resource: configMaps}, {Resource: configMaps, Colour: red},
		{Resource: configMaps, Workspace: east}, {Resource: configMaps, Workspace: east},
		{Resource: gadgets}, {Resource: gadgets, Workspace: west}, {Resource: gadgets, Workspace: west, Colour: red},
		{Resource: widgets, Workspace: east}, {Resource: widgets, Workspace: west, Colour: red},
	} {
		w := &watcher{client: r.newClient(), scope: scope}
		r.watching.Go(func() { w.follow(t.Context()) })
	}
	t.Cleanup(func() {
		r.working.Wait()
		r.watching.Wait()
		if t.Failed() {
			save(t, &r.record)
		}
	})
	return r
}

func (r *run) now() time.Duration { return time.Since(r.started) }

func (r *run) newValue(colour string) history.Value {
	return history.Value(fmt.Sprint(colour, "-", r.values.Add(1)))
}

func (r *run) note(change func(*history.History)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.record)
}

// reach waits until a server is up, and returns the preferred one if it can. It returns nil once ctx has ended.
func (r *run) reach(ctx context.Context, preferred int) *endpoint {
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		for i := range r.servers {
			if e := r.servers[(preferred+i)%len(r.servers)].endpoint.Load(); e != nil {
				return e
			}
		}
	}
	return nil
}

// advance waits until so many more writes have been acknowledged.
func (r *run) advance(writes int) {
	r.t.Helper()
	goal := r.written.Load() + int64(writes)
	kit.Eventually(r.t, func() error {
		if r.written.Load() < goal {
			return errors.New("writes have stopped")
		}
		return nil
	})
}

// finish stops the writes, lists everything once more, and waits for all watches to catch up.
func (r *run) finish() *history.History {
	r.t.Helper()
	r.stopWork()
	r.working.Wait()
	c := r.newClient()
	for _, resource := range resources {
		for _, workspace := range r.workspaces {
			kit.Eventually(r.t, func() error {
				e := r.reach(r.t.Context(), 0)
				call := &history.Call{
					Verb: history.Create, Key: history.Key{
						Resource: resource, Workspace: workspace, Name: lastName,
					}, Value: r.newValue(red),
				}
				c.call(e, call)
				if !call.Succeeded() && call.Code != http.StatusConflict {
					return fmt.Errorf("%v", call)
				}
				if code := c.list(e, &history.List{Scope: history.Scope{Resource: resource, Workspace: workspace}}); code != http.StatusOK {
					return fmt.Errorf("the last list got %d", code)
				}
				return nil
			})
		}
	}
	caughtUp := make(chan struct{})
	go func() { r.watching.Wait(); close(caughtUp) }()
	select {
	case <-caughtUp:
	case <-time.After(kit.Patience):
		r.t.Fatal("a watch never got the last write")
	}
	return &r.record
}
