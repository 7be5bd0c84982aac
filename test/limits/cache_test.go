package limits

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// Compiled, these schemas take several times the cache's size.
func TestDistinctSchemasStayInsideTheCache(t *testing.T) {
	t.Parallel()
	const bound, tenants = 4 << 20, 100
	server := kit.StartProcess(t, "--cache-size", "4Mi")
	for i := range tenants {
		kit.AddOwnSchema(server.Admin, fmt.Sprint("t", i))
		if estimate := server.Master.Get("/metrics").Figure("coppice_cache_bytes"); estimate > bound {
			t.Fatalf("the cache has %v bytes", estimate)
		}
	}
	if server.Master.Get("/metrics").Figure("coppice_cache_evictions_total") == 0 {
		t.Fatal("the schemas have not filled the cache")
	}
	server.Admin.In("root:t0").Post(things, thing(`{"t0": {"size": -1}}`)).Want(422, "failed rule")

	// After a restart the heap has what etcd keeps of the tenants, and nothing of them in the cache.
	server.Kill()
	server.Restart()
	use := func(i int) { server.Admin.In(fmt.Sprint("root:t", i)).Post(things+"?dryRun=All", thing(`{}`)).OK() }
	use(0)
	cold := server.LiveHeap()
	for i := range tenants {
		use(i)
	}
	if grown := server.LiveHeap() - cold; grown > bound*1.1 {
		t.Errorf("the heap has grown by %.0f KiB", grown/1024)
	}
}

func TestNobodyCanFlushANeighboursCache(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t, "--cache-size", "4Mi", kit.Users(t, "flo", "ned"))
	flooder, neighbour := server.Home("flo"), server.Home("ned")
	neighbour.Post(kit.CRDs, kit.CRD("Thing", "Cluster", "own: {type: string}")).OK()
	neighbour.Post(things, thing("{}")).OK()
	figure := func(name string) float64 { return server.Master.Get("/metrics").Figure(name) }
	survives := func(what string, flood func(round int)) {
		t.Helper()
		// Evicting as many entries as there are would have emptied a cache that goes by age alone.
		goal := figure("coppice_cache_evictions_total") + 2*figure("coppice_cache_entries")
		for round := 0; figure("coppice_cache_evictions_total") < goal; round++ {
			if round == 1000 {
				t.Fatalf("%s do not fill the cache", what)
			}
			flood(round)
		}
		compiles := figure("coppice_schema_compiles_total")
		neighbour.Post(things, thing("{}")).OK()
		if figure("coppice_schema_compiles_total") != compiles {
			t.Fatalf("%s have pushed the neighbour's schema out", what)
		}
	}

	stranger := kit.NewClient(t, rest.AnonymousClientConfig(server.Admin.Config))
	survives("an anonymous caller's paths", func(round int) {
		for i := range 50 {
			path := fmt.Sprintf("root:r%d-%d", round, i) + strings.Repeat(":"+strings.Repeat("x", 63), 22)
			stranger.In(path).Get(kit.ConfigMaps).Want(http.StatusUnauthorized)
		}
	})
	survives("a tenant's schemas", func(round int) {
		name := fmt.Sprint("w", round)
		ws := flooder.CreateChild(name, "")
		ws.Post(kit.CRDs, kit.CRD("Thing", "Cluster", name+`: {type: integer, x-kubernetes-validations: [`+
			strings.Repeat(`{rule: "self > 0"},`, 10)+`]}`)).OK()
		ws.Post(things, thing("{}")).OK()
	})
}
