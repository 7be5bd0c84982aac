package scheduling

import (
	"testing"
	"time"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func TestSeatsCountUntilTheirWorkspacesDo(t *testing.T) {
	c, now := &census{used: 1, measured: 10, seats: map[string]seat{}}, time.Now()
	want := func(claim string, id logicalcluster.ID, seated bool) {
		t.Helper()
		if got := c.take(claim, id, 3, now); got != seated {
			t.Fatalf("with %d workspaces and the seats %v, %s got a seat: %v", c.used, c.seats, claim, got)
		}
	}
	key := directory.Resource.Ref("one", "", "cluster").Key()
	want("a", "", true)
	want("b", "", true)
	want("c", "", false)
	want("a", "one", true)
	c.follow(&kv.Event{Key: key, Revision: 11, New: &kv.Entry{}})
	want("c", "", false)
	c.release("b")
	want("c", "", true) // so the first is not counted twice
	want("d", "", false)
	now = now.Add(2 * promiseFor)
	want("d", "", true)
	c.follow(&kv.Event{Key: key, Revision: 9, Old: &kv.Entry{}}) // which the count has seen
	want("e", "", false)
	c.follow(&kv.Event{Key: key, Revision: 12, Old: &kv.Entry{}})
	want("e", "", true)
}
