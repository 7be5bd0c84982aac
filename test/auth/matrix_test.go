package auth

import (
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/apiserver/outline"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

var (
	methods = []string{
		http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions,
	}
	health = []string{"/healthz", "/livez", "/readyz"}
	// parameters fill in the URLs of virtual workspaces. A new parameter fails the test until it is listed.
	parameters = strings.NewReplacer("{initializer}", "root:universal", "{terminator}",
		"root:universal", "{workspace}", "root", "{export}", "tenancy.kcp.io", "{target}", "east", "{slice}", "sizes", "{consumer}", "root")
)

func listedPaths(c *kit.Client) []string {
	var list metav1.RootPaths
	c.Get("/").OK().Into(&list)
	return append(list.Paths, "/")
}

// resourceURLs returns every form of URL of every resource and subresource that discovery lists.
func resourceURLs(t *testing.T, ws space) (urls []string) {
	_, lists, err := discovery.NewDiscoveryClientForConfigOrDie(ws.Client.Config).ServerGroupsAndResources()
	kit.Must(t, err)
	for _, list := range lists {
		base := path.Join("/apis", list.GroupVersion)
		if list.GroupVersion == "v1" {
			base = "/api/v1"
		}
		for _, resource := range list.APIResources {
			plural, subresource, _ := strings.Cut(resource.Name, "/")
			collection := path.Join(base, plural)
			if resource.Namespaced {
				if subresource == "" {
					urls = append(urls, collection)
				}
				collection = path.Join(base, "namespaces/default", plural)
			}
			urls = append(urls, path.Join(collection, "default", subresource))
			if subresource == "" {
				urls = append(urls, collection, collection+"?watch=true&timeoutSeconds=1")
			}
			if slices.Contains(resource.Verbs, "list") {
				ws.Get(collection).OK() // so the refusals are those of URLs that exist
			}
		}
	}
	return urls
}

// actor is one column of the matrix.
type actor struct {
	*kit.Client
	// refusal is the answer to all that the actor may not do.
	refusal int
	enters  bool
	// home is set for a service account.
	home string
}

// expect sends every method. allowed says which must get past authorization.
func (a actor) expect(url string, allowed func(method string) bool) {
	for _, method := range methods {
		got := a.Do(method, url, "", "")
		if wanted := allowed(method); (wanted && slices.Contains([]int{401, 403}, got.Code)) ||
			(!wanted && got.Code != a.refusal) || got.Code >= 500 {
			a.T.Errorf("allowed should be %v: %s", wanted, got)
		}
	}
}

func never(string) bool { return false }

var mountedURLs = []string{secrets, secrets + "?watch=true", "/api/v1/namespaces/default/pods/a/exec"}

// addMount makes the child "mounted", which leads nowhere. Whoever is let in gets 503.
func (s space) addMount() {
	s.Post(kit.Workspaces, kit.Workspace("mounted", "mount: {ref: {apiVersion: example.io/v1, kind: Tunnel, name: none}}")).OK()
	s.In(s.Path + ":mounted").Get(secrets).Want(http.StatusServiceUnavailable)
}

// TestAccessMatrix takes its routes from the server, so a new one is tested without being named here.
func TestAccessMatrix(t *testing.T) {
	t.Parallel()
	ws, sibling := newSpace(t), newSpace(t)
	kit.ExportGadgets(sibling.Client)
	ws.Create(kit.Binding("gadgets", sibling.Path, sibling.Get(kit.Exports).Field(kit.Names))).OK()
	ws.Create(kit.CRD("Widget", "Namespaced", "")).OK()
	kit.ExportSizes(sibling.Client)
	ws.Create(kit.Binding("sizes", sibling.Path, "sizes")).OK()
	ws.addMount()
	ws.robot()
	ws.grant("cluster-admin", "ServiceAccount", "robot")
	sibling.grant("cluster-admin", "ServiceAccount", "robot")

	resources, prefixed, unprefixed := resourceURLs(t, ws), listedPaths(ws.master()), listedPaths(ws.master().At(""))
	kit.Contains(t, strings.Join(slices.Concat(resources, unprefixed), " "), "gadgets", "widgets", "/token", "/metrics", "/services/", "/~")
	for name, a := range map[string]actor{
		"anonymous":               {Client: bearing(ws.Client, ""), refusal: 401},
		"stranger":                {Client: ws.user("stranger-" + ws.ID), refusal: 403},
		"member":                  {Client: ws.member("member-" + ws.ID), refusal: 403, enters: true},
		"admin of a sibling":      {Client: sibling.member("admin-"+ws.ID, "cluster-admin"), refusal: 403},
		"foreign service account": {Client: sibling.robot(), refusal: 403, home: sibling.ID},
	} {
		t.Run(name, func(t *testing.T) {
			// Over HTTP/2 each 401 ends the connection, and thousands of handshakes take long.
			a.Config.NextProtos = []string{"http/1.1"}
			a.Client = kit.NewClient(t, a.Config).At("")
			for _, url := range slices.Concat(resources, prefixed) {
				a.expect("/clusters/"+ws.Path+url, func(method string) bool { return a.enters && isOpenToMembers(method, url) })
				a.expect("/clusters/*"+url, never)
			}
			for _, url := range slices.Concat(prefixed, mountedURLs) {
				a.expect("/clusters/"+ws.Path+":mounted"+url, never)
			}
			outlining := a
			outlining.Client = a.With("Accept", outline.Accept)
			outlining.expect("/clusters/"+ws.Path+kit.Workspaces, never)
			outlining.expect("/clusters/*"+kit.Workspaces, never)
			for _, url := range unprefixed {
				a.expectUnprefixed(ws, url, slices.Concat(prefixed, []string{secrets, kit.LogicalCluster, path.Dir(kit.LogicalCluster)}))
			}
		})
	}
}

// TestImpersonatorsMatrix has a sibling's admin name a workspace's admins in every way that the headers allow.
func TestImpersonatorsMatrix(t *testing.T) {
	t.Parallel()
	ws, sibling := newSpace(t), newSpace(t)
	boss, here := "boss-"+ws.ID, "cluster:"+ws.ID
	ws.member(boss, "cluster-admin")
	ws.grant("cluster-admin", "ServiceAccount", "robot")
	ws.grant("cluster-admin", "Group", "system:cluster:"+ws.ID)
	kit.ExportGadgets(ws.Client)
	kit.ExportSizes(ws.Client)
	ws.addMount()
	admin := sibling.member("admin-"+ws.ID, "cluster-admin").At("")
	sibling.grant("cluster-admin", "Group", "system:authenticated")
	sibling.grant("cluster-admin", "Group", "system:cluster:"+ws.ID)
	ws.Create(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: private}}`).OK()
	ws.Create(`{apiVersion: workload.kcp.io/v1alpha1, kind: SyncTarget, metadata: {name: east}}`).OK()
	views := strings.NewReplacer("{initializer}", ws.ID+":private", "{terminator}",
		ws.ID+":private", "{workspace}", ws.ID, "{export}", "gadgets", "{target}", "east", "{slice}", "sizes", "{consumer}", ws.ID)
	prefixed, unprefixed := listedPaths(ws.master()), listedPaths(ws.master().At(""))

	for name, client := range map[string]*kit.Client{
		"scope":             withExtra(as(admin, boss), scopesExtra, here),
		"cluster name":      withExtra(as(admin, robotName), homeExtra, ws.ID),
		"both":              withExtra(withExtra(as(admin, robotName), homeExtra, ws.ID), scopesExtra, here+",cluster:"+sibling.ID),
		"warrant":           withExtra(as(admin, "guest"), warrantExtra, subject(t, boss, nil)),
		"scoped warrant":    withExtra(as(admin, "guest"), warrantExtra, subject(t, boss, extra{scopesExtra: {here}})),
		"account's warrant": withExtra(as(admin, "guest"), warrantExtra, subject(t, robotName, extra{homeExtra: {ws.ID}})),
		"nested warrant":    withExtra(as(admin, "guest"), warrantExtra, subject(t, "guest", extra{warrantExtra: {subject(t, boss, nil)}})),
	} {
		t.Run(name, func(t *testing.T) {
			client.T = t
			a := actor{Client: client, refusal: 403}
			for _, url := range append(prefixed, secrets, kit.LogicalCluster) {
				a.expect("/clusters/"+ws.Path+":mounted"+url, never)
				a.expect("/clusters/"+ws.Path+url, never)
				a.expect("/clusters/*"+url, never)
			}
			for _, url := range unprefixed {
				if strings.HasPrefix(url, "/services/") {
					url = views.Replace(url) + "/clusters/*/apis"
				}
				if !slices.Contains(health, url) { // which a proxy answers for anyone
					a.expect(url, never)
				}
			}
			// At home it is let in, and so reaches the checks that other workspaces make.
			home := a.In(sibling.Path)
			home.Post(kit.Bindings, kit.Binding("gadgets", ws.Path, "gadgets")).Want(403, "no permission to bind")
			home.Post(kit.Workspaces, kit.Workspace("a", "type: {name: private, path: "+ws.ID+"}")).Want(403, "verb='use'")
		})
	}
}

func isOpenToMembers(method, url string) bool {
	if method == http.MethodPost {
		return strings.Contains(url, "/selfsubject")
	}
	return method == http.MethodGet &&
		(slices.Contains(health, url) || slices.Contains([]string{"/api", "/apis", "/version"}, url) || strings.HasPrefix(url, "/openapi/"))
}

func (a actor) expectUnprefixed(ws space, url string, belowViews []string) {
	switch {
	case strings.HasPrefix(url, "/services/"):
		url = parameters.Replace(url)
		if strings.Contains(url, "{") {
			a.T.Fatalf("add the parameters of %s to this test", url)
		}
		for _, rest := range belowViews {
			a.expect(url+"/clusters/"+ws.ID+rest, never)
			a.expect(url+"/clusters/*"+rest, never)
		}
	case strings.HasSuffix(url, "/~"):
		// Only people get a home. The verb create on that name, which permits it, serves for nothing else.
		known := a.refusal == 403
		a.expect(url, func(method string) bool {
			return known && (method == http.MethodPost || (a.home == "" && (method == http.MethodGet || method == http.MethodHead)))
		})
		if known {
			a.Post(url, kit.Workspace("sneaked", "")).Want(405)
		}
	case url == access.WorkspacesPath:
		a.expect(url, func(string) bool { return a.refusal == 403 })
		if a.refusal == 403 {
			equal(a.T, "the workspace is listed", strings.Contains(a.Get(url+"?prefix="+ws.Path).OK().String(), ws.ID), a.enters)
		}
	case slices.Contains(health, url), apiserver.IsPublic(url):
		a.expect(url, func(string) bool { return true })
	case a.home != "" && url != "/metrics":
		if got, want := a.Get(url), a.In(a.home).Get(url); got.Code != want.Code || string(got.Body) != string(want.Body) {
			a.T.Errorf("%s differs from %s", got, want)
		}
	default:
		a.expect(url, never)
	}
}
