package scheduling

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// promiseFor is how long a seat is kept for a workspace whose create is still on its way from another shard.
const promiseFor = 10 * time.Second

// census knows how many workspaces this shard holds. It counts their keys when it is first asked, and from then on follows the
// watch broadcaster. Nothing is stored, so creates do not wait for each other.
type census struct {
	db *kv.DB
	// measuring lets one caller at a time count the keys.
	measuring sync.Mutex
	listening bool

	mu sync.Mutex
	// used is true through the revision measured, and for the changes that have come since. It means nothing while measured is zero.
	used, measured int64
	// recent keeps the changes that come during a count, which may or may not see them. It is nil otherwise.
	recent map[int64]int64
	// seats are the room that workspaces have taken but do not yet fill, by their claims.
	seats map[string]seat
}

type seat struct {
	// id is empty until the workspace's LogicalCluster is being written.
	id    logicalcluster.ID
	until time.Time
}

// follow counts one change. A nil event means that changes were missed.
func (c *census) follow(event *kv.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var by int64
	switch {
	case event == nil:
		c.measured, c.recent = 0, nil
		return
	case event.Old == nil:
		by = 1
		id := object.RefOf(event.Key).Cluster
		maps.DeleteFunc(c.seats, func(_ string, taken seat) bool { return taken.id == id })
	case event.New == nil:
		by = -1
	}
	if c.recent != nil {
		c.recent[event.Revision] += by
	} else if event.Revision > c.measured {
		c.used += by
	}
}

// count returns the number of workspaces, without the seats.
func (c *census) count(ctx context.Context) (int64, error) {
	c.measuring.Lock()
	defer c.measuring.Unlock()
	for {
		c.mu.Lock()
		used, known := c.used, c.measured != 0
		c.mu.Unlock()
		if known {
			return used, nil
		}
		if err := c.measure(ctx); err != nil {
			return 0, err
		}
	}
}

func (c *census) measure(ctx context.Context) error {
	r, all := c.db.Read(ctx), directory.Resource.All()
	if !c.listening {
		if _, err := c.db.OnChange(c.db.Revision(), []kv.Range{all}, c.follow); err != nil {
			return err
		}
		c.listening = true
	}
	c.mu.Lock()
	c.recent = map[int64]int64{}
	c.mu.Unlock()
	var used int64
	now, err := r.Page(all, kv.PageOptions{Limit: 1})
	if err == nil {
		used, err = r.Count(all, kv.PageOptions{Revision: now.Revision})
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	recent := c.recent
	c.recent = nil
	if err != nil || recent == nil {
		return err
	}
	for revision, by := range recent {
		if revision > now.Revision {
			used += by
		}
	}
	c.used, c.measured = used, now.Revision
	return nil
}

// take gives a claim a seat, unless the workspaces and the other claims' seats come to the limit. The count must be known.
func (c *census) take(claim string, id logicalcluster.ID, limit int64, now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.seats, func(_ string, taken seat) bool { return now.After(taken.until) })
	if _, has := c.seats[claim]; !has && c.used+int64(len(c.seats)) >= limit {
		return false
	}
	c.seats[claim] = seat{id, now.Add(promiseFor)}
	return true
}

func (c *census) release(claim string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.seats, claim)
}
