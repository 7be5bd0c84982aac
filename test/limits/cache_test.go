package limits

import (
	"fmt"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/testkit"
)

// Compiled, these schemas take several times the cache's size.
func TestDistinctSchemasStayInsideTheCache(t *testing.T) {
	t.Parallel()
	const bound, tenants = 4 << 20, 100
	server := kit.StartProcess(t, "--cache-size", "4Mi")
	use := func(i int) {
		kit.AddOwnSchema(server.Admin, fmt.Sprint("t", i))
		if estimate := server.Master.Get("/metrics").Figure("coppice_cache_bytes"); estimate > bound {
			t.Fatalf("the cache has %v bytes", estimate)
		}
	}
	use(0)
	before := server.LiveHeap()
	for i := 1; i < tenants; i++ {
		use(i)
	}
	// etcd keeps the tenants' keys and its recent log.
	if grown := server.LiveHeap() - before; grown > bound+tenants*40<<10 {
		t.Errorf("the heap has grown by %.0f KiB", grown/1024)
	}
	server.Admin.In("root:t0").Post(things, thing(`{"t0": {"size": -1}}`)).Want(422, "failed rule")
}
