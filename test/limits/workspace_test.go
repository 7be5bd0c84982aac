package limits

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// setLimit takes the value as YAML.
func setLimit(c *kit.Client, name, value string) *kit.Response {
	c.T.Helper()
	return c.Patch(kit.LogicalCluster, fmt.Sprintf(`{metadata: {annotations: {coppice.dev/max-%s: %s}}}`, name, value))
}

// fill creates ConfigMaps until one is refused, and returns how many were not.
func fill(c *kit.Client, prefix string, bytes int, refusal ...string) int {
	c.T.Helper()
	for i := range 500 {
		if response := c.Post(kit.ConfigMaps, sized(fmt.Sprint(prefix, i), bytes)); response.Code != http.StatusCreated {
			response.Want(http.StatusForbidden, refusal...)
			return i
		}
	}
	c.T.Fatal("no create was refused")
	return 0
}

// furniture is what a new workspace holds: two namespaces with two objects each, two bindings and workspace-admin.
const furniture = 9

func TestObjectsAreLimitedAndDeletingStillWorks(t *testing.T) {
	t.Parallel()
	parent := newSpace(t)
	ws := kit.NewClient(t, parent.Child(t).Config())
	ws.Post(kit.ConfigMaps, kit.ConfigMap("name: held, finalizers: [example.io/hold]")).OK()
	setLimit(ws, "objects", `"20"`).OK()
	if got := fill(ws, "a", 1, "limit of 20 objects", "coppice.dev/max-objects", "--workspace-max-objects"); got != 20-furniture-1 {
		t.Errorf("%d objects fitted", got)
	}
	parent.Post(kit.ConfigMaps, sized("elsewhere", 1)).OK()
	ws.Patch(kit.ConfigMaps+"/a0", `{data: {more: text}}`).OK()

	ws.Delete(kit.ConfigMaps + "/held").OK()
	ws.Post(kit.ConfigMaps, sized("b", 1)).Want(http.StatusForbidden, "limit of 20 objects")
	ws.Patch(kit.ConfigMaps+"/held", `{metadata: {finalizers: null}}`).OK()
	ws.Post(kit.ConfigMaps, sized("b", 1)).OK()

	// What the server puts back is not refused.
	setLimit(ws, "objects", `"0"`).OK()
	ws.Delete(kit.ConfigMaps).OK()
	ws.AwaitCode(kit.ConfigMaps+"/kube-root-ca.crt", http.StatusOK)
	parent.Delete(kit.Workspaces).OK()
	parent.Await(kit.Workspaces, kit.Names, "")
}

func TestBytesAreLimited(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	setLimit(ws.Client, "bytes", "1Mi").OK()
	if got := fill(ws.Client, "a", 100<<10, "limit of 1Mi bytes", "coppice.dev/max-bytes"); got != 10 {
		t.Errorf("%d objects of 100 KiB fitted", got)
	}
	ws.Put(kit.ConfigMaps+"/a0", sized("a0", 200<<10)).Want(http.StatusForbidden, "limit of 1Mi bytes")

	setLimit(ws.Client, "bytes", "1Ki").OK()
	ws.Put(kit.ConfigMaps+"/a0", sized("a0", 1)).OK()
	ws.Patch(kit.ConfigMaps+"/a0", `{data: {text: z}}`).OK()
	ws.Delete(kit.ConfigMaps + "/a1?propagationPolicy=Foreground").OK()
	ws.AwaitCode(kit.ConfigMaps+"/a1", http.StatusNotFound)
	setLimit(ws.Client, "bytes", "null").OK()
	ws.Put(kit.ConfigMaps+"/a0", sized("a0", 900<<10)).OK()
}

func TestCRDsAndChildrenAreLimited(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	setLimit(ws.Client, "crds", `"1"`).OK()
	ws.Post(kit.CRDs, kit.CRD("Thing", "Cluster", "")).OK()
	ws.Post(kit.CRDs, kit.CRD("Other", "Cluster", "")).Want(http.StatusForbidden,
		"limit of 1 CustomResourceDefinitions", "--workspace-max-crds")
	ws.Post(things, thing("{}")).OK()

	setLimit(ws.Client, "children", `"1"`).OK()
	ws.Post(kit.Workspaces, kit.Workspace("a", "")).OK()
	ws.Post(kit.Workspaces, kit.Workspace("b", "")).Want(http.StatusForbidden, "limit of 1 child workspaces", "--workspace-max-children")
	ws.Delete(kit.Workspaces + "/a").OK()
	ws.AwaitCode(kit.Workspaces+"/a", http.StatusNotFound)
	ws.Post(kit.Workspaces, kit.Workspace("b", "")).OK()
}

func TestWatchesAreLimited(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	setLimit(ws.Client, "watches", `"2"`).OK()
	ws.Watch(kit.ConfigMaps + "?watch=true")
	ctx, closeSecond := context.WithCancel(t.Context())
	_, err := kubernetes.NewForConfigOrDie(ws.Workspace.Config()).CoreV1().Secrets("").Watch(ctx, metav1.ListOptions{})
	kit.Must(t, err)

	const third = kit.ConfigMaps + "?watch=true&timeoutSeconds=1"
	if refusal := ws.Get(third).Want(http.StatusTooManyRequests, "limit of 2 open watches",
		"coppice.dev/max-watches"); refusal.Header.Get("Retry-After") == "" {
		t.Error("the refusal lacks Retry-After")
	}
	ws.Get(kit.ConfigMaps).OK()
	closeSecond()
	ws.AwaitCode(third, http.StatusOK)
}

func TestOnlyAServerAdminChangesALimit(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	owner := ws.owner()
	setLimit(ws.Client, "objects", "1k").OK()
	const refusal = "only system:masters and system:kcp:admin can change the annotation coppice.dev/max-"
	setLimit(owner, "objects", "2k").Want(http.StatusForbidden, refusal)
	setLimit(owner, "objects", "null").Want(http.StatusForbidden, refusal)
	setLimit(owner, "bytes", "1Ti").Want(http.StatusForbidden, refusal)
	setLimit(owner.With("Impersonate-User", "kcp-admin").With("Impersonate-Group", "system:kcp:admin"),
		"objects", "2k").Want(http.StatusForbidden)
	owner.Patch(kit.LogicalCluster+"/status", `{metadata: {annotations: {coppice.dev/max-objects: 2k}}}`).Has(
		kit.Annotation("coppice.dev/max-objects"), "1k")
	owner.Patch(kit.LogicalCluster, `{metadata: {labels: {team: a}}}`).OK()
	owner.Post(kit.Workspaces,
		`{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: a, annotations: {coppice.dev/max-objects: 1M}}}`).
		Want(http.StatusForbidden, "LogicalCluster")

	for _, bad := range []string{`""`, `"-1"`, `100m`, `"1e999999999"`, `many`, `"999999999999Ti"`} {
		setLimit(ws.Client, "objects", bad).Want(http.StatusForbidden, "give a whole number")
	}
}

func TestLimitsHoldInAProvidersVirtualWorkspace(t *testing.T) {
	t.Parallel()
	provider, consumer := newSpace(t), newSpace(t)
	kit.ExportGadgets(provider.Client)
	consumer.Create(kit.Binding("gadgets", provider.Path, "gadgets")).Has(".status.phase", "Bound")
	setLimit(consumer.Client, "objects", `"5"`).OK()
	view := provider.At("/services/apiexport/" + provider.ID + "/gadgets/clusters/" + consumer.ID)
	view.Post(kit.Gadgets, kit.Gadget("name: a")).Want(http.StatusForbidden, "limit of 5 objects")

	// The provider's watches do not use up the tenant's.
	setLimit(consumer.Client, "watches", `"1"`).OK()
	view.Watch(kit.Gadgets + "?watch=true")
	view.Get(kit.Gadgets+"?watch=true").Want(http.StatusTooManyRequests, "limit of 1 open watches")
	consumer.Watch(kit.Gadgets + "?watch=true")
}

// The second replica starts when the workspace has content, and so must measure it while the first goes on writing.
func TestReplicasCountEachOthersWrites(t *testing.T) {
	t.Parallel()
	const most, writers = 200, 4
	flags := []string{"--etcd-servers", kit.Etcd(t), kit.KeyFile(t), fmt.Sprint("--workspace-max-objects=", most)}
	first := kit.StartProcess(t, flags...)
	first.Admin.Post(kit.Workspaces, kit.Workspace("a", "")).OK()
	here := first.Admin.In("root:a")
	here.Post(kit.CRDs, kit.CRD("Thing", "Cluster", "")).OK()
	for range 40 {
		here.Post(things, thing("{}")).OK()
	}
	there := kit.StartProcess(t, flags...).Admin.In("root:a")

	var (
		created atomic.Int64
		group   sync.WaitGroup
	)
	for i, c := range slices.Repeat([]*kit.Client{here, there}, writers/2) {
		group.Go(func() { created.Add(int64(fill(c, fmt.Sprint("w", i, "-"), 1, "limit of 200 objects"))) })
	}
	group.Wait()
	if held := furniture + 1 + 40 + created.Load(); held < most || held >= most+writers {
		t.Fatalf("the workspace holds %d objects", held)
	}

	// Neither usage counter has drifted.
	for i, c := range []*kit.Client{here, there} {
		c.Delete(kit.ConfigMaps + "?fieldSelector=metadata.name!=kube-root-ca.crt").OK()
		if got := fill(c, fmt.Sprint("again", i, "-"), 1, "limit of 200 objects"); got != most-furniture-1-40 {
			t.Errorf("on replica %d, %d objects fitted", i, got)
		}
	}
}
