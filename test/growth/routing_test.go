package growth

import (
	"net/http"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"k8s.io/client-go/util/keyutil"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestAnyServerReachesAnyWorkspace(t *testing.T) {
	t.Parallel()
	in := install(t)
	a := in.top().child("a", "alpha")
	b := a.child("b", "root")
	c := b.child("c", "alpha")
	c.Post(kit.ConfigMaps, named("deep")).OK()
	home := bearing(in.Client, "alice").Get(kit.Workspaces + "/~").OK().Field(".spec.cluster")
	bearing(in.In("user:alice"), "alice").Post(kit.Workspaces, kit.Workspace("toy", kit.On("alpha"))).Has(phase, "Ready")

	for _, server := range []*kit.Process{in.root, in.alpha, in.proxy} {
		admin := in.Through(server)
		for _, path := range []string{c.path, c.id, a.id + ":b:c", b.id + ":c"} {
			admin.In(path).Get(kit.ConfigMaps+"/deep").Has(kit.Annotation("kcp.io/cluster"), c.id)
		}
		for _, path := range []string{"user:alice:toy", home + ":toy"} {
			bearing(admin.In(path), "alice").Get(kit.LogicalCluster).Has(kit.Annotation("kcp.io/path"), "user:alice:toy")
		}
		// A stranger cannot tell a workspace that is missing from one that is not theirs, on whichever shard.
		refusal := bearing(admin.In(c.path), "alice").Get(kit.ConfigMaps).Want(http.StatusForbidden)
		for _, path := range []string{
			"root:x", "root:a:x", "root:a:b:x", a.id + ":x", c.id[:3] + strings.Repeat("0", 13), strings.Repeat("z", 16), "short",
		} {
			if got := bearing(admin.In(path), "alice").Get(kit.ConfigMaps); string(got.Body) != string(refusal.Body) {
				t.Errorf("%s differs from %s", got, refusal)
			}
			bearing(admin.In(path), "").Get(kit.ConfigMaps).Want(http.StatusUnauthorized)
			bearing(admin.In(path), "wrong").Get(kit.ConfigMaps).Want(http.StatusUnauthorized)
		}
		watch := admin.In(c.path).Watch(kit.ConfigMaps + "?watch=1&resourceVersion=" + c.Get(kit.ConfigMaps).Field(revision))
		c.Patch(kit.ConfigMaps+"/deep", "{data: {seen: '"+server.URL+"'}}").OK()
		watch.Want("MODIFIED", "deep").Has(".data.seen", server.URL)
	}

	// The routers have cached where the path led. It now leads to the other shard, and the first request is a write.
	b.Delete(kit.Workspaces + "/c").OK()
	b.AwaitCode(kit.Workspaces+"/c", http.StatusNotFound)
	again := b.child("c", "root")
	for i, server := range []*kit.Process{in.root, in.alpha, in.proxy} {
		again.Through(server).Post(kit.ConfigMaps, named("new"+strings.Repeat("x", i))).Has(kit.Annotation("kcp.io/cluster"), again.id)
	}

	in.Delete(kit.Workspaces + "/a").OK()
	in.AwaitCode(kit.Workspaces+"/a", http.StatusNotFound)
	in.alpha.Master.In("*").Get(clusters).Has(".items[*]"+kit.Annotation("kcp.io/path"), "user:alice:toy user:alice")
}

func TestPlacement(t *testing.T) {
	t.Parallel()
	in := install(t)
	shardOf := kit.Annotation("core.kcp.io/shard")
	in.Get(kit.Shards).Has(kit.Names, "alpha root").Has(".items[0].spec.baseURL", in.alpha.URL)
	// No server stands behind this one, so nothing goes there, and nobody dials it.
	in.Post(kit.Shards, "{apiVersion: core.kcp.io/v1alpha1, kind: Shard, metadata: {name: paper, "+
		"labels: {region: south}}, spec: {baseURL: '"+in.proxy.URL+"'}}").OK()
	parent := in.top().child("parent", "alpha")
	parent.Post(kit.Workspaces, kit.Workspace("south", "location: {selector: {matchLabels: {region: south}}}")).Has(phase, "Scheduling")
	in.Patch(kit.Shards+"/root", "{metadata: {labels: {region: south}}}").OK()
	parent.Await(kit.Workspaces+"/south", phase, "Ready").Has(shardOf, "root").Has(kit.Label("region"), "south")

	seen := map[string]bool{}
	for range 40 {
		seen[parent.Post(kit.Workspaces, "{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {generateName: any-}}").Has(
			phase, "Ready").Field(shardOf)] = true
	}
	if !seen["root"] || !seen["alpha"] || len(seen) > 2 {
		t.Errorf("workspaces went to %v", seen)
	}
	in.Patch(kit.Shards+"/alpha", `{metadata: {annotations: {experimental.core.kcp.io/unschedulable: "true"}}}`).OK()
	for range 10 {
		parent.Post(kit.Workspaces, "{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {generateName: any-}}").Has(shardOf,
			"root")
	}
}

func TestNoHopPassesOnPrivilege(t *testing.T) {
	t.Parallel()
	in := install(t)
	far, near := in.top().child("far", "alpha"), in.top().child("near", "root")
	groups := ".status.userInfo.groups[*]"
	for _, ws := range []space{far, near} {
		grant(ws.Client, "mighty", mayAll)
		grant(ws.Client, "alice", mayAll)
	}
	for name, hop := range map[string]*kit.Client{
		"proxy": far.Client, "proxy to root": near.Client, "root": far.Through(in.root), "alpha": near.Through(in.alpha),
	} {
		t.Log("through", name)
		bearing(hop, "mighty").Post(reviews, "{}").Has(groups, "staff night:shift system:authenticated")
		alice := bearing(hop, "alice")
		plain := alice.Post(reviews, "{}").Has(".status.userInfo.username", "alice").Field(".status")
		alice.With("X-Remote-User", "mighty").With("X-Remote-Group", "system:masters").With("X-Remote-Extra-Scopes", "x").
			With("X-Coppice-User", "eyJuYW1lIjoibWlnaHR5In0").With("X-Coppice-Guess", "true").Post(reviews, "{}").Has(".status", plain)

		// The workspace's own shard judges impersonation.
		alice.With("Impersonate-User", "bob").With("Impersonate-Group", "system:masters").Post(reviews, "{}").Want(http.StatusForbidden)
		bearing(hop, "controller").With("Impersonate-User", "alice").Post(reviews, "{}").Want(http.StatusForbidden)
		alice.With("Impersonate-User", "mighty").Post(reviews, "{}").Has(".status.userInfo.username", "mighty")
	}
	bearing(far.Through(in.alpha), "mighty").Get("/api/v1/secrets").OK()
	bearing(in.Through(in.alpha).In("*"), "mighty").Get("/api/v1/secrets").OK()
	bearing(in.In("*"), "mighty").Get("/api/v1/secrets").Want(http.StatusForbidden)
	bearing(in.In("system:admin"), "mighty").Get(rbac + "clusterroles").Want(http.StatusForbidden)
	in.root.Master.Through(in.alpha).In("*").Get("/api/v1/secrets").Want(http.StatusForbidden)
	for _, server := range []*kit.Process{in.root, in.alpha, in.proxy} {
		bearing(in.Through(server).At(""), "mighty").Post("/members/ping", "{}").Want(http.StatusForbidden)
		bearing(in.Through(server).At(""), "").Get("/readyz").Want(http.StatusOK, "ok")
	}

	// This one has no token file, so it asks the root shard.
	strict := in.root.AddProxy("strict", "--authentication-drop-groups", "night:*")
	bearing(far.Through(strict), "mighty").Post(reviews, "{}").Has(groups, "staff system:authenticated")
}

func TestServiceAccountTokensHoldOnEveryShard(t *testing.T) {
	t.Parallel()
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	kit.Must(t, err)
	in := install(t)
	beta := in.root.AddShard("beta", "--service-account-signing-key-file", kit.WriteFile(t, "beta.key", string(key)))
	home, other := in.top().child("home", "beta"), in.top().child("other", "alpha")
	token := tokenOf(home.Client)
	grant(other.Client, "system:kcp:serviceaccount:"+home.id+":default:default", mayAll)
	servers := []*kit.Process{in.root, in.alpha, beta, in.proxy}
	for _, server := range servers {
		bearing(other.Through(server), token).Get(kit.ConfigMaps).OK()
		bearing(other.Through(server).At(""), token).Post(reviews, "{}").Has(".status.userInfo.username",
			"system:serviceaccount:default:default")
	}

	// Beta's key signs a true token of a workspace on alpha.
	claims := jwt.MapClaims{}
	_, _, err = jwt.NewParser().ParseUnverified(tokenOf(other.Client), claims)
	kit.Must(t, err)
	signer, err := jwt.ParseECPrivateKeyFromPEM(key)
	kit.Must(t, err)
	forged, err := jwt.NewWithClaims(jwt.SigningMethodES256, claims).SignedString(signer)
	kit.Must(t, err)
	home.Delete("/api/v1/namespaces/default/serviceaccounts/default").OK()
	for _, server := range servers {
		bearing(other.Through(server), forged).Post(reviews, "{}").Want(http.StatusUnauthorized)
		bearing(other.Through(server), token).Post(reviews, "{}").Want(http.StatusUnauthorized)
	}
}

// References are followed in admission, before their form has been validated.
func TestAMalformedReferenceLeadsNowhere(t *testing.T) {
	t.Parallel()
	root := kit.StartRoot(t)
	root.AddShard("alpha")
	for _, path := range []string{"root::", "root::a", "root:", ":", "root:a::b"} {
		root.Admin.Post(kit.Bindings+"?timeout=10s", kit.Binding("b", path, "gadgets")).Want(http.StatusUnprocessableEntity,
			"spec.reference.export.path")
	}
}
