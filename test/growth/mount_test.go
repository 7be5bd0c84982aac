package growth

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	clusterMounts = "/apis/mounts.coppice.dev/v1alpha1/clustermounts"
	mayEnter      = "{nonResourceURLs: [/], verbs: [access]}"
)

var mountFault = kit.Condition("WorkspaceMountReady", "reason")

func mayUse(mount, verbs string) string {
	return fmt.Sprintf("%s, {apiGroups: [tenancy.kcp.io], resources: [workspaces/proxy], resourceNames: [%s], verbs: [%s]}", mayEnter,
		mount, verbs)
}

func mountOf(name string) string {
	return kit.Workspace(name, "mount: {ref: {apiVersion: mounts.coppice.dev/v1alpha1, kind: ClusterMount, name: "+name+"}}")
}

func clusterMount(name, spec string) string {
	return "{apiVersion: mounts.coppice.dev/v1alpha1, kind: ClusterMount, metadata: {name: " + name + "}, spec: {" + spec + "}}"
}

// echo is a target that answers with the request that it got, or as the query says.
type echo struct {
	*httptest.Server
	// authority is its certificate, as in a manifest.
	authority string
}

func startEcho(t *testing.T) echo {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Set-Cookie", "session=stolen")
		w.Header().Set("Location", "/elsewhere")
		if code, err := strconv.Atoi(req.URL.Query().Get("code")); err == nil {
			w.WriteHeader(code)
		}
		if err := json.NewEncoder(w).Encode(map[string]any{"url": req.URL.String(), "header": req.Header}); err != nil {
			t.Error(err)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return echo{server, base64.StdEncoding.EncodeToString(authority)}
}

// mount has the client mount the echo's path /base, with the token "of-the-mount".
func (e echo) mount(c *kit.Client, name string) {
	c.T.Helper()
	c.Post(kit.Workspaces, mountOf(name)).Has(phase, "Unavailable").Has(mountFault, "MountObjectNotFound")
	c.Post(kit.Namespaces, "{metadata: {name: coppice-mounts}}")
	c.Post("/api/v1/namespaces/coppice-mounts/secrets",
		fmt.Sprintf("{metadata: {name: %s}, stringData: {token: of-the-mount, server: '%s/base'}}", name, e.URL)).OK()
	c.Post(clusterMounts, clusterMount(name, fmt.Sprintf("url: '%s/base', caBundle: %s", e.URL, e.authority))).OK()
	c.Get(kit.Workspaces+"/"+name).Has(phase, "Ready").Has(".spec.URL", e.URL+"/base").Has(".spec.cluster", "").Has(".spec.type", "")
}

func TestMounts(t *testing.T) {
	t.Parallel()
	shared, target := install(t), startEcho(t)
	for name, test := range map[string]func(*testing.T, installation, space, echo){
		"who gets in": testWhoUsesAMount, "what passes": testWhatPassesAMount, "who makes one": testWhoMakesAMount,
		"other kinds": testMountsOfOtherKinds, "a real cluster": testMountOfARealCluster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := shared
			in.Client = kit.NewClient(t, shared.Config)
			test(t, in, in.top().child(strings.ReplaceAll(name, " ", "-"), "alpha"), target)
		})
	}
}

func testWhoUsesAMount(t *testing.T, in installation, parent space, target echo) {
	target.mount(parent.Client, "edge")
	mounted := parent.In(parent.path + ":edge")
	sibling := in.top().child("sibling", "root")
	grant(sibling.Client, "alice", mayAll)
	grant(parent.Client, "alice", mayEnter+", {apiGroups: [tenancy.kcp.io], resources: [workspaces], verbs: ['*']}")
	for _, entrance := range []*kit.Process{in.proxy, in.root, in.alpha} {
		for _, c := range []*kit.Client{mounted.Through(entrance), mounted.In(parent.id + ":edge").Through(entrance)} {
			c.Get("/api?a=b").Has(".url", "/base/api?a=b")
			bearing(c, "").Get("/api").Want(http.StatusUnauthorized)
			for _, refused := range []*kit.Client{bearing(c, "alice"), bearing(c, "controller"), bearing(c, tokenOf(sibling.Client))} {
				missing := refused.In(parent.path + ":none").Get(kit.ConfigMaps).Want(http.StatusForbidden)
				if got := refused.Get(kit.ConfigMaps); string(got.Body) != string(missing.Body) {
					t.Errorf("%s differs from %s", got, missing)
				}
			}
		}
	}
	mounted.In(parent.path + ":edge:deeper").Get("/api").Want(http.StatusForbidden)
	grant(parent.Client, "alice", mayUse("edge", "get"))
	reader := bearing(mounted, "alice")
	reader.Get(kit.ConfigMaps).OK()
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions} {
		reader.Do(method, kit.ConfigMaps, "", "").Want(http.StatusForbidden)
	}
	reader.Config.NextProtos = []string{"http/1.1"}
	kit.NewClient(t, reader.Config).With("Connection", "Upgrade").With("Upgrade", "websocket").
		Get("/api/v1/namespaces/default/pods/a/exec").Want(http.StatusForbidden)

	parent.Delete(kit.Workspaces + "/edge").OK()
	mounted.Get("/api").Want(http.StatusForbidden)
	parent.Get(clusterMounts + "/edge").OK()
	parent.child("edge", "root").Get(kit.LogicalCluster).OK()
}

func testWhatPassesAMount(t *testing.T, in installation, parent space, target echo) {
	target.mount(parent.Client, "edge")
	grant(parent.Client, "mighty", mayUse("edge", "get"))
	mounted := bearing(parent.In(parent.path+":edge"), "mighty")
	for _, entrance := range []*kit.Process{in.proxy, in.alpha} {
		answer := mounted.Through(entrance).With("X-Remote-User", "forged").With("Cookie", "forged").With("X-Coppice-User", "forged").
			With("Sec-Websocket-Protocol", "base64url.bearer.authorization.k8s.io.forged, v5.channel.k8s.io").Get("/api")
		answer.Has(".header.Authorization[*]", "Bearer of-the-mount").Has(".header.Sec-Websocket-Protocol[*]", "v5.channel.k8s.io").
			Has(".header.Audit-Id[*]", answer.Header.Get("Audit-Id"))
		if body := string(answer.Body); strings.Contains(body, "forged") || strings.Contains(body, "mighty") {
			t.Errorf("the target got %s", body)
		}
		if header := answer.Header; header.Get("Set-Cookie") != "" || !strings.Contains(header.Get("Content-Security-Policy"), "sandbox") {
			t.Errorf("the client got %v", header)
		}
	}
	mounted.Get("/api?code=404").Want(http.StatusNotFound, "/base/api")
	mounted.Get("/api?code=307").Want(http.StatusBadGateway, "leads nowhere else")
	mounted.Get("/api?code=421").Want(http.StatusBadGateway)
	mounted.Get("/api?code=401").Want(http.StatusBadGateway, "refuses the mount's credential")
	mounted.Get("/api/%2e%2e/%2e%2e/other").Want(http.StatusBadRequest, "out of its mount")

	parent.Patch(clusterMounts+"/edge", "{spec: {impersonationPrefix: 'system:'}}").Want(http.StatusUnprocessableEntity)
	parent.Patch(clusterMounts+"/edge", "{spec: {impersonationPrefix: 'coppice:'}}").OK()
	groups := mounted.Through(in.alpha).Get("/api").Has(".header.Impersonate-User[*]",
		"coppice:mighty").Field(".header.Impersonate-Group[*]")
	if !strings.Contains(groups, "coppice:staff") || strings.Count(groups, "coppice:") != len(strings.Fields(groups)) {
		t.Errorf("the target got the groups %s", groups)
	}
	other := in.top().child("other", "root")
	account := "system:kcp:serviceaccount:" + other.id + ":default:default"
	grant(parent.Client, account, mayUse("edge", "get"))
	bearing(mounted, tokenOf(other.Client)).Get("/api").Has(".header.Impersonate-User[*]", "coppice:"+account)

	parent.Patch(clusterMounts+"/edge", "{spec: {caBundle: null}}").OK()
	mounted.Get("/api").Want(http.StatusBadGateway, "certificate")
	parent.Patch(clusterMounts+"/edge", "{spec: {url: '"+target.URL+"/other'}}").OK()
	parent.Get(kit.Workspaces+"/edge").Has(phase, "Unavailable").Has(mountFault, "InvalidCredential")
	if answer, err := mounted.Try(http.MethodGet, "/api", "", nil); err != nil || answer.Code != http.StatusServiceUnavailable {
		t.Errorf("with a credential for another URL: %v, %v", answer, err)
	}
}

func testWhoMakesAMount(_ *testing.T, in installation, parent space, target echo) {
	grant(parent.Client, "controller", mayAll)
	tenant := bearing(parent.Client, "controller")
	tenant.Post(kit.Workspaces, mountOf("edge")).Want(http.StatusForbidden, "takes the verb mount")
	tenant.Post(clusterMounts, clusterMount("edge", "url: '"+target.URL+"'")).Want(http.StatusForbidden, "takes the verb mount")
	target.mount(parent.Client, "admins")
	tenant.Patch(clusterMounts+"/admins", "{spec: {url: '"+target.URL+"'}}").Want(http.StatusForbidden, "takes the verb mount")
	tenant.Patch(clusterMounts+"/admins/status", "{status: {URL: '"+target.URL+"'}}").Has(".status.URL", target.URL+"/base")
	tenant.Patch(kit.Workspaces+"/admins", "{spec: {mount: {ref: {name: other}}}}").Want(http.StatusUnprocessableEntity,
		"mount is immutable")
	tenant.Patch(kit.Workspaces+"/admins", "{spec: {mount: null}}").Want(http.StatusUnprocessableEntity, "mount is immutable")
	tenant.In(parent.path + ":admins").Get("/api").OK()

	// The target is on loopback, where only an admin's mounts may lead.
	in.Post(rbac+"clusterrolebindings", "{metadata: {name: mounter}, roleRef: {kind: ClusterRole, name: 'system:coppice:mounter'}, "+
		"subjects: [{kind: User, name: controller}]}").OK()
	target.mount(tenant, "edge")
	tenant.In(parent.path+":edge").Get("/api").Want(http.StatusBadGateway, "the egress rule refuses")
	tenant.Patch(clusterMounts+"/admins", "{spec: {tlsServerName: example.com}}").OK()
	tenant.In(parent.path+":admins").Get("/api").Want(http.StatusBadGateway, "the egress rule refuses")
	for _, url := range []string{"http" + target.URL[len("https"):], target.URL + "?a", strings.Replace(target.URL, "//", "//me@", 1)} {
		tenant.Post(clusterMounts, clusterMount("bad", "url: '"+url+"'")).Want(http.StatusUnprocessableEntity, "https://")
	}
	parent.Post(kit.Workspaces, strings.Replace(mountOf("typed"), "mount:", "type: {name: universal}, mount:", 1)).
		Want(http.StatusForbidden, "spec.type cannot be set for mounted workspaces")
}

func testMountsOfOtherKinds(t *testing.T, in installation, parent space, target echo) {
	const tunnels = "/apis/example.io/v1/namespaces/default/tunnels"
	parent.Create(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: tunnels.example.io}, spec: {
		group: example.io, scope: Namespaced, names: {kind: Tunnel, plural: tunnels}, versions: [{name: v1, served: true, storage: true,
		schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`).OK()
	parent.Post(kit.Workspaces, kit.Workspace("link",
		"mount: {ref: {apiVersion: example.io/v1, kind: Tunnel, name: a, namespace: default}}")).OK()
	parent.Post(tunnels, "{apiVersion: example.io/v1, kind: Tunnel, metadata: {name: a}, status: {phase: Connecting}}").OK()
	parent.Get(kit.Workspaces+"/link").Has(mountFault, "MountObjectNotReady")
	mounted := parent.In(parent.path + ":link")
	mounted.Get("/api").Want(http.StatusServiceUnavailable, "Not available.")
	point := func(url string) {
		t.Helper()
		parent.Patch(tunnels+"/a", "{status: {phase: Ready, URL: '"+url+"'}}").OK()
		parent.Get(kit.Workspaces+"/link").Has(phase, "Ready").Has(".spec.URL", url)
	}
	point(target.URL)
	mounted.Get("/api").Want(http.StatusBadGateway, "the egress rule refuses")

	// In a workspace of this installation, on either shard, callers have their own rights and no more.
	grant(parent.Client, "alice", mayUse("link", "'*'"))
	alice := bearing(mounted, "alice")
	for _, shard := range []string{"root", "alpha"} {
		behind := in.top().child("behind-"+shard, shard)
		point(in.root.URL + "/clusters/" + behind.path)
		alice.Get(kit.ConfigMaps).Want(http.StatusForbidden)
		grant(behind.Client, "alice", mayAll)
		watch := alice.Watch(kit.ConfigMaps + "?watch=1&fieldSelector=metadata.name=a")
		alice.Post(kit.ConfigMaps, named("a")).Has(kit.Annotation("kcp.io/cluster"), behind.id)
		watch.Want("ADDED", "a")
		alice.Post(reviews, "{}").Has(".status.userInfo.username", "alice")
	}
	loop := in.root.URL + "/clusters/" + parent.path + ":link"
	point(loop)
	mounted.Get("/api").Want(http.StatusLoopDetected, "4 mounts")
	parent.Delete(tunnels + "/a").OK()
	parent.Get(kit.Workspaces+"/link").Has(phase, "Unavailable").Has(mountFault, "MountObjectNotFound").Has(".spec.URL", loop)
}
