package move

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// mostChanges bounds the memory of a copy. One that falls further behind starts over.
const mostChanges = 200_000

var errBehind = errors.New("the workspace changes faster than it is copied")

// changes are the keys of a workspace that the destination has yet to get, each with the revision of its last change.
type changes struct {
	id     logicalcluster.ID
	except kv.Key

	mu   sync.Mutex
	keys map[kv.Key]int64
	lost bool
}

// note runs inside the broadcaster.
func (c *changes) note(event *kv.Event) {
	if event != nil && kv.Objects.Contains(event.Key) {
		if _, id, _ := object.PlaceOf(event.Key); id != c.id || event.Key == c.except {
			return
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lost = c.lost || event == nil || len(c.keys) >= mostChanges; !c.lost {
		c.keys[kv.Key(strings.Clone(string(event.Key)))] = event.Revision
	}
}

// take returns all that may have changed through a revision, which the broadcaster must have passed. What has changed later stays too.
func (c *changes) take(through int64) ([]kv.Key, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lost {
		return nil, errBehind
	}
	keys := slices.Sorted(maps.Keys(c.keys))
	maps.DeleteFunc(c.keys, func(_ kv.Key, revision int64) bool { return revision <= through })
	return keys, nil
}
