package limits

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// withinMemory fails the test if the server's heap has ever taken much more than its fixed bounds.
func withinMemory(t *testing.T, server *kit.Process, mebibytes float64) {
	t.Helper()
	if taken := server.Master.Get("/metrics").Figure("go_memstats_heap_sys_bytes") / (1 << 20); taken > mebibytes {
		t.Errorf("the heap has taken %.0f MiB", taken)
	}
}

func TestDefaultsCannotMultiplyAList(t *testing.T) {
	t.Parallel()
	const count, size = 1000, 500 << 10
	server := kit.StartProcess(t, kit.Users(t, "ann"))
	home := server.Home("ann")
	created := home.Post(kit.CRDs, kit.CRD("Thing", "Cluster", "text: {type: string}")).OK()
	var writers errgroup.Group
	writers.SetLimit(8)
	for range count {
		writers.Go(func() error {
			_, err := home.Try(http.MethodPost, things, jsonType, []byte(thing("{}")))
			return err
		})
	}
	kit.Must(t, writers.Wait())
	send(home, http.MethodPatch, kit.CRDs+"/"+created.Field(".metadata.name"), patchType, fmt.Sprintf(
		`[{"op": "add", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/text/default", "value": %q}]`,
		strings.Repeat("x", size))).OK()

	answer := open(t, home, things, "http/1.1", new(atomic.Bool))
	read, err := io.Copy(io.Discard, answer.Body)
	kit.Must(t, err)
	kit.Must(t, answer.Body.Close())
	if read < count*size {
		t.Errorf("the list has %d bytes", read)
	}
	withinMemory(t, server, 300)
}

func TestDefaultsCannotMultiplyAnObject(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	schema := func(text string) string {
		return kit.CRD("Thing", "Cluster", `rows: {type: array, items: {type: object, properties: {text: {type: string`+text+`}}}}`)
	}
	many := thing(`{"rows": [` + strings.Repeat("{},", 20_000) + `{}]}`)
	ws.Post(kit.CRDs, schema("")).OK()
	stored := things + "/" + send(ws.Client, http.MethodPost, things, jsonType, many).OK().Field(".metadata.name")
	ws.Patch(kit.CRDs+"/things.example.io", schema(", default: "+strings.Repeat("x", 100_000))).OK()

	send(ws.Client, http.MethodPost, things, jsonType, many).Want(http.StatusRequestEntityTooLarge,
		"defaults of the schema would add more than 32 MiB")
	ws.Get(stored).Has(".spec.rows[0].text", "")
	ws.Delete(stored).OK()
	ws.Post(things, thing(`{"rows": [{}]}`)).Has(".spec.rows[0].text", strings.Repeat("x", 100_000))
}

func TestColumnsCannotMultiplyAnObject(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	withColumns := func(count int, path string) string {
		var columns []string
		for i := range count {
			columns = append(columns, fmt.Sprintf(`{name: c%d, type: string, jsonPath: %q}`, i, path))
		}
		return kit.WithColumns(kit.CRD("Thing", "Cluster", "text: {type: string}"), columns...)
	}
	ws.Post(kit.CRDs, withColumns(301, ".spec.text")).Want(http.StatusUnprocessableEntity, "at most 300")
	ws.Post(kit.CRDs, withColumns(1, ".spec..*..*..*")).Want(http.StatusUnprocessableEntity, `one ".."`)
	ws.Post(kit.CRDs, withColumns(300, ".spec.text")).OK()
	send(ws.Client, http.MethodPost, things, jsonType, thing(fmt.Sprintf(`{"text": %q}`, strings.Repeat("x", 1<<20)))).OK()
	table := ws.With("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").Get(things).Has(".columnDefinitions[300].name", "c299")
	kit.Contains(t, table.Header.Get("Warning"), "too much text")
	if len(table.Body) > 20<<20 {
		t.Errorf("the table has %d bytes", len(table.Body))
	}
}

// Each reader would hold all that is stored if its answer were made in one piece.
func TestSlowReadersHoldLittle(t *testing.T) {
	t.Parallel()
	const objects, readers = 60, 30
	server := kit.StartProcess(t, kit.Users(t, "ann", "ned"))
	home, neighbour := server.Home("ann"), server.Home("ned")
	for i := range objects {
		send(home, http.MethodPost, kit.ConfigMaps, jsonType, sized(fmt.Sprint("c", i), 1_000_000)).OK()
	}
	send(neighbour, http.MethodPost, kit.ConfigMaps, jsonType, sized("a", 1_000_000)).OK()

	// Those that find their tenant's share taken wait for it, and so never get as far as an answer.
	for i := range readers {
		config := kit.OwnConnection(home.Config)
		config.NextProtos, config.DisableCompression = []string{"http/1.1"}, true
		client, err := rest.HTTPClientFor(config)
		kit.Must(t, err)
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet,
			config.Host+kit.ConfigMaps+[]string{"", "?watch=true"}[i%2], nil)
		kit.Must(t, err)
		go func() {
			// On a busy machine the queue may turn one away. Any other answer is never read, and ends with the test.
			for {
				response, err := client.Do(request)
				if err != nil || response.StatusCode != http.StatusTooManyRequests || response.Body.Close() != nil {
					return
				}
			}
		}()
	}
	kit.Eventually(t, func() error {
		stacks := string(server.Master.Get("/debug/pprof/goroutine?debug=2").OK().Body)
		metrics := server.Master.Get("/metrics")
		if begun := strings.Count(stacks, "apiserver.(*handler).serveResource("); begun < readers ||
			metrics.Figure("coppice_queue_executing") > 0 {
			return fmt.Errorf("%d readers have begun, and %v are running", begun, metrics.Figure("coppice_queue_executing"))
		}
		return nil
	})
	if held := server.Master.Get("/metrics").Figure("coppice_request_memory_bytes"); held == 0 {
		t.Error("the readers' memory is not counted")
	}
	neighbour.Get(kit.ConfigMaps).Has(kit.Names, "a kube-root-ca.crt")
	if live := server.LiveHeap() / (1 << 20); live > 220 {
		t.Errorf("the heap holds %.0f MiB", live)
	}
}
