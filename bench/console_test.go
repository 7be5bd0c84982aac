package bench

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

var (
	consoleObjects    = flag.Int("console-objects", 50_000, "objects in the table of BenchmarkConsole")
	consoleWorkspaces = flag.Int("console-workspaces", 100_000, "workspaces in the tree of BenchmarkConsole")
)

// BenchmarkConsole times whole pages, from the request to the last byte, for a user who can enter every workspace but is no administrator.
// A hundredth of the workspaces bind one export.
func BenchmarkConsole(b *testing.B) {
	const width = 100
	server := kit.StartProcess(b, kit.Users(b, "ann"))
	config := rest.AnonymousClientConfig(server.Admin.Config)
	config.BearerToken = "token-of-ann"
	const clusterBindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
	grant := func(role string) string {
		return `{metadata: {name: ann}, roleRef: {kind: ClusterRole, name: "` + role + `"}, subjects: [{kind: User, name: ann}]}`
	}
	server.Admin.Post(clusterBindings, grant("system:coppice:status-reader")).OK()
	server.Admin.CreateChild("shop", "").Post(clusterBindings, grant("cluster-admin")).OK()
	shop := kit.NewClient(b, config).In("root:shop")
	kit.ExportGadgets(shop)
	shop.Create(kit.Binding("gadgets", "", "gadgets")).OK()
	inParallel(b, *consoleObjects, func(i int) error {
		return expect(shop, http.MethodPost, kit.Gadgets, kit.JSON(b, kit.Gadget(fmt.Sprintf("name: g%07d", i))), "uid")
	})
	tenants := max(*consoleWorkspaces/width, 1)
	for i := range tenants {
		name := fmt.Sprintf("org%05d", i)
		server.Admin.CreateChild(name, "").Post(clusterBindings, grant("cluster-admin")).OK()
		org := shop.In("root:" + name)
		org.Create(kit.Binding("gadgets", "root:shop", "gadgets")).OK()
		inParallel(b, width-1, func(j int) error {
			return expect(org, http.MethodPost, kit.Workspaces, kit.JSON(b, kit.Workspace(fmt.Sprint("team", j), "")), "Ready")
		})
	}

	transport, err := rest.TransportFor(rest.AnonymousClientConfig(config))
	kit.Must(b, err)
	jar, err := cookiejar.New(nil)
	kit.Must(b, err)
	load := func(address, text string) {
		req, err := http.NewRequestWithContext(b.Context(), http.MethodGet, address, nil)
		kit.Must(b, err)
		response, err := (&http.Client{Transport: transport, Jar: jar}).Do(req)
		kit.Must(b, err)
		page, err := io.ReadAll(response.Body)
		kit.Must(b, errors.Join(err, response.Body.Close()))
		if response.StatusCode != http.StatusOK || !bytes.Contains(page, []byte(text)) || bytes.Contains(page, []byte("note waiting")) {
			b.Fatalf("want %q from %s, got %s: %s", text, address, response.Status, page)
		}
	}
	coppice := kit.NewCoppiceCommand(b, coppicetest.Kubeconfig(b, config))
	load(strings.TrimSpace(coppice.Run("", "console", "--print")), "ann")
	start := time.Now()
	coppice.Run("", "top")
	b.ReportMetric(time.Since(start).Seconds(), "s/first-top")

	const ws, table = "/ws/root:shop", "/ws/root:shop/kinds/gadgets.v1.example.io"
	lastOrg, late := fmt.Sprintf("org%05d", tenants-1), fmt.Sprintf("g%07d", *consoleObjects*9/10)
	for _, page := range []struct{ name, path, text string }{
		{"tree", "/", "org00000"},
		{"branch", "/?in=root:" + lastOrg, "team1"},
		{"search", "/?search=" + lastOrg + ":team98", `/ws/root:` + lastOrg + ":team98"},
		{"workspace", ws, "Use against the limits"},
		{"kinds", ws + "/kinds", "Gadget"},
		{"table", table, "g0000000"},
		{"late-table", table + "?from=default/" + late, late + "</a>"},
		{"object", table + "/default/g0000000", "colour: green"},
		{"form", table + "/default/g0000000/edit", "The colour of the casing"},
		{"secret-form", ws + "/kinds/secrets.v1/new", "stringData"},
		{"catalog", ws + "/catalog", "from root:shop"},
		{"consumers", ws + "/exports/gadgets", "Bound"},
		{"platform", "/platform", "Members"},
		{"tenants", "/platform/tenants", "root:shop"},
	} {
		reportMedian(b, "ms/"+page.name, 21, func(string) { load(server.URL+"/console"+page.path, page.text) })
	}
}
