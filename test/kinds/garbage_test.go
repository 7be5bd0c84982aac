package kinds

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"path"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// family is a kind, with the collection in which a test makes its objects.
type family struct{ apiVersion, kind, url string }

var (
	configMaps = family{"v1", "ConfigMap", kit.ConfigMaps}
	widgets    = family{"example.io/v1", "Widget", "/apis/example.io/v1/namespaces/default/widgets"}
	globals    = family{"example.io/v1", "Global", "/apis/example.io/v1/globals"}
	gadgets    = family{"example.io/v1", "Gadget", kit.Gadgets}
)

// node is an object of a graph of owners.
type node struct {
	client *kit.Client
	family
	name, uid string
}

// create takes further metadata as YAML.
func (s family) create(c *kit.Client, name string, metadata ...string) node {
	c.T.Helper()
	manifest := fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: %s, %s}}`,
		s.apiVersion, s.kind, name, strings.Join(metadata, ", "))
	return node{c, s, name, c.Post(s.url, manifest).OK().Field(".metadata.uid")}
}

func (n node) path() string { return path.Join(n.url, n.name) }

func (n node) reference(blocking bool) string {
	return fmt.Sprintf(`{apiVersion: %s, kind: %s, name: %s, uid: %q, blockOwnerDeletion: %t}`,
		n.apiVersion, n.kind, n.name, n.uid, blocking)
}

func ownedBy(owners ...node) string {
	references := make([]string, len(owners))
	for i, owner := range owners {
		references[i] = owner.reference(true)
	}
	return "ownerReferences: [" + strings.Join(references, ", ") + "]"
}

const (
	held       = "finalizers: [example.io/hold]"
	ownerNames = ".metadata.ownerReferences[*].name"
)

func (n node) remove(policy string) *kit.Response {
	n.client.T.Helper()
	return n.client.Delete(n.path() + "?propagationPolicy=" + policy).OK()
}

func (n node) release() {
	n.client.T.Helper()
	n.client.Patch(n.path(), `{metadata: {finalizers: null}}`).OK()
}

func (n node) awaitMarked() {
	n.client.T.Helper()
	n.client.Await(n.path(), ".metadata.deletionGracePeriodSeconds", "0")
}

func (n node) wantAlive() {
	n.client.T.Helper()
	n.client.Get(n.path()).Has(".metadata.deletionTimestamp", "")
}

func awaitGone(nodes ...node) {
	for _, n := range nodes {
		n.client.T.Helper()
		n.client.AwaitCode(n.path(), http.StatusNotFound)
	}
}

// ghost is an owner that never was.
func ghost(s family) node { return node{family: s, name: "ghost", uid: "no-such-uid"} }

// spaceWithAllFamilies has widgets and globals from CRDs, and gadgets from a binding.
func spaceWithAllFamilies(t *testing.T) space {
	t.Helper()
	provider, ws := newSpace(t), newSpace(t)
	kit.ExportGadgets(provider.Client)
	ws.Create(kit.Binding("gadgets", provider.Path, "gadgets")).OK()
	ws.Create(kit.CRD("Widget", "Namespaced", "")).OK()
	ws.Create(kit.CRD("Global", "Cluster", "")).OK()
	return ws
}

func TestPoliciesForEverySortOfOwnerAndDependent(t *testing.T) {
	t.Parallel()
	c := spaceWithAllFamilies(t).Client
	for _, ownerFamily := range []family{configMaps, widgets, globals, gadgets} {
		for _, dependentFamily := range []family{configMaps, widgets, gadgets} {
			pair := func(policy string, metadata ...string) (owner, dependent node) {
				name := strings.ToLower(ownerFamily.kind + "-" + dependentFamily.kind + "-" + policy)
				owner = ownerFamily.create(c, name)
				dependent = dependentFamily.create(c, name+"-dependent", append(metadata, ownedBy(owner))...)
				owner.remove(policy)
				return owner, dependent
			}
			awaitGone(pair("Background"))

			owner, dependent := pair("Orphan")
			awaitGone(owner)
			c.Get(dependent.path()).Has(ownerNames, "").Has(".metadata.deletionTimestamp", "")

			owner, dependent = pair("Foreground", held)
			dependent.awaitMarked()
			c.Get(owner.path()).Has(".metadata.finalizers[*]", "foregroundDeletion")
			dependent.release()
			awaitGone(dependent, owner)
		}
	}
}

func TestForegroundWaitsForTheWholeChainOfBlockers(t *testing.T) {
	t.Parallel()
	c := newSpace(t).Client
	top := configMaps.create(c, "top")
	middle := configMaps.create(c, "middle", ownedBy(top))
	bottom := configMaps.create(c, "bottom", ownedBy(middle), held)
	bystander := configMaps.create(c, "bystander", "ownerReferences: ["+top.reference(false)+"]", held)

	top.remove("Foreground")
	bottom.awaitMarked()
	bystander.awaitMarked()
	awaitGone(configMaps.create(c, "latecomer", ownedBy(top)))
	for _, waiting := range []node{top, middle} {
		c.Get(waiting.path()).Has(".metadata.finalizers[*]", "foregroundDeletion")
	}
	bottom.release()
	awaitGone(bottom, middle, top)
	c.Get(bystander.path()).OK()
}

func TestADependentsOwnPolicyHolds(t *testing.T) {
	t.Parallel()
	c := newSpace(t).Client
	top := configMaps.create(c, "top")
	middle := configMaps.create(c, "middle", ownedBy(top), "finalizers: [orphan]")
	bottom := configMaps.create(c, "bottom", ownedBy(middle))
	top.remove("Background")
	awaitGone(middle)
	c.Get(bottom.path()).Has(ownerNames, "")
}

func TestOneLivingOwnerIsEnough(t *testing.T) {
	t.Parallel()
	c := newSpace(t).Client
	a, b, last := configMaps.create(c, "a"), configMaps.create(c, "b"), configMaps.create(c, "last")
	shared := configMaps.create(c, "shared", ownedBy(a, b, ghost(configMaps), last))
	a.remove("Background")
	b.remove("Foreground")
	awaitGone(b)
	c.Await(shared.path(), ownerNames, "last")
	shared.wantAlive()
	last.remove("Background")
	awaitGone(shared)
}

func TestCycles(t *testing.T) {
	t.Parallel()
	c := newSpace(t).Client
	for _, policy := range []string{"Background", "Foreground"} {
		for length := 1; length <= 3; length++ {
			ring := []node{configMaps.create(c, "n0")}
			for i := 1; i < length; i++ {
				ring = append(ring, configMaps.create(c, fmt.Sprint("n", i), ownedBy(ring[i-1])))
			}
			c.Patch(ring[0].path(), "{metadata: {"+ownedBy(ring[length-1])+"}}").OK()
			ring[0].remove(policy)
			awaitGone(ring...)
		}
	}
}

func TestDanglingOwners(t *testing.T) {
	t.Parallel()
	ws, other := spaceWithAllFamilies(t), newSpace(t)
	c := ws.Client
	ws.Post(kit.Namespaces, `{metadata: {name: apart}}`).OK()
	apart := family{"v1", "ConfigMap", kit.Namespaces + "/apart/configmaps"}
	namesake := configMaps.create(c, "namesake")
	foreign := configMaps.create(other.Client, "foreign")
	loyal := configMaps.create(other.Client, "loyal", ownedBy(foreign))

	// These owners cannot be looked up. Losing the ghost shows that each object has been examined.
	unserved := configMaps.create(c, "unserved", ownedBy(ghost(configMaps), node{
		family: family{"example.io/v1", "Later", ""}, name: "later", uid: "later",
	}))
	unreachable := globals.create(c, "unreachable", ownedBy(ghost(globals), namesake))
	c.Await(unserved.path(), ownerNames, "later")
	c.Await(unreachable.path(), ownerNames, "namesake")

	patched := widgets.create(c, "patched")
	c.Patch(patched.path(), "{metadata: {"+ownedBy(ghost(gadgets))+"}}").OK()
	awaitGone(patched,
		configMaps.create(c, "never-was", ownedBy(ghost(widgets))),
		configMaps.create(c, "other-uid", ownedBy(node{family: configMaps, name: namesake.name, uid: "old"})),
		apart.create(c, "other-namespace", ownedBy(namesake)),
		configMaps.create(c, "loyal", ownedBy(foreign)),
	)
	for _, n := range []node{namesake, foreign, loyal, unserved, unreachable} {
		n.wantAlive()
	}

	ws.Create(kit.CRD("Later", "Namespaced", "")).OK()
	awaitGone(unserved)
}

func TestAnOwnerInAnotherNamespaceIsReported(t *testing.T) {
	t.Parallel()
	ws := spaceWithAllFamilies(t)
	c := ws.Client
	in := func(namespace string) family {
		ws.Post(kit.Namespaces, "{metadata: {name: "+namespace+"}}").OK()
		return family{"v1", "ConfigMap", kit.Namespaces + "/" + namespace + "/configmaps"}
	}
	in("a").create(c, "owner")
	owner := in("z").create(c, "owner")
	astray, global := widgets.create(c, "astray", ownedBy(owner)), globals.create(c, "global", ownedBy(owner))
	awaitGone(astray, configMaps.create(c, "dangling", ownedBy(ghost(configMaps))))

	const events = "/api/v1/namespaces/default/events?fieldSelector=reason%3DOwnerRefInvalidNamespace"
	message := `ownerRef [v1/ConfigMap, namespace: %s, name: owner, uid: ` + owner.uid + `] does not exist in namespace %[1]q`
	c.Await(events, ".items[*].involvedObject.uid", astray.uid+" "+global.uid).
		Has(".items[*].involvedObject.kind", "Widget Global").Has(".items[*].type", "Warning Warning").
		Has(".items[0].source.component", "garbage-collector-controller").
		Has(".items[0].message", fmt.Sprintf(message, "default")).Has(".items[1].message", fmt.Sprintf(message, ""))
	global.wantAlive()
}

func TestDependentsFollowOwnersWhoseAPIIsDeleted(t *testing.T) {
	t.Parallel()
	c := spaceWithAllFamilies(t).Client
	var dependents []node
	for i := range 5 {
		name := fmt.Sprint("n", i)
		dependents = append(dependents, configMaps.create(c, name, ownedBy(widgets.create(c, name), gadgets.create(c, name))))
	}
	c.Delete(kit.CRDs + "/widgets.example.io").OK()
	c.Delete(kit.Bindings + "/gadgets").OK()
	awaitGone(dependents...)
}

// Containers have finalizers and rules of their own, which each policy must leave working.
func TestContainersUnderEachPolicy(t *testing.T) {
	t.Parallel()
	provider := newSpace(t)
	kit.ExportGadgets(provider.Client)
	for _, policy := range []string{"Background", "Foreground", "Orphan"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			c := newSpace(t).Client
			containers := map[family]string{
				{
					"v1", "Namespace", kit.Namespaces,
				}: `{apiVersion: v1, kind: Namespace, metadata: {name: box}}`,
				{"apiextensions.k8s.io/v1", "CustomResourceDefinition", kit.CRDs}: kit.CRD("Widget", "Namespaced", ""),
				{"apis.kcp.io/v1alpha2", "APIBinding", kit.Bindings}:              kit.Binding("gadgets", provider.Path, "gadgets"),
				{"tenancy.kcp.io/v1alpha1", "Workspace", kit.Workspaces}:          kit.Workspace("child", ""),
			}
			for s, manifest := range containers {
				create := func() node {
					created := c.Create(manifest).OK()
					return node{c, s, created.Field(".metadata.name"), created.Field(".metadata.uid")}
				}
				alone := create()
				alone.remove(policy)
				awaitGone(alone)

				owner := create()
				dependent := configMaps.create(c, strings.ToLower(s.kind), ownedBy(owner))
				owner.remove(policy)
				awaitGone(owner)
				if policy == "Orphan" {
					c.Get(dependent.path()).Has(ownerNames, "")
				} else {
					awaitGone(dependent)
				}

				boss := family{
					"rbac.authorization.k8s.io/v1", "ClusterRole", "/apis/rbac.authorization.k8s.io/v1/clusterroles",
				}.create(c, "boss")
				owned := create()
				c.Patch(owned.path(), "{metadata: {"+ownedBy(boss)+"}}").OK()
				boss.remove(policy)
				awaitGone(boss)
				if policy == "Orphan" {
					c.Get(owned.path()).Has(ownerNames, "").Has(".metadata.deletionTimestamp", "")
				} else {
					awaitGone(owned)
				}
			}
		})
	}
}

func TestABindingGoesWithItsLastFinalizer(t *testing.T) {
	t.Parallel()
	binding := node{client: spaceWithAllFamilies(t).Client, family: family{url: kit.Bindings}, name: "gadgets"}
	binding.client.Do(http.MethodPatch, binding.path(), "application/json-patch+json",
		`[{op: add, path: /metadata/finalizers, value: [example.io/hold]}]`).OK()
	binding.remove("Background")
	binding.client.Await(binding.path(), ".metadata.finalizers[*]", "example.io/hold")
	binding.release()
	awaitGone(binding)
}

func TestWhatNoOneMayDeleteIsNotCollected(t *testing.T) {
	t.Parallel()
	c := kit.NewClient(t, coppicetest.Shared(t).MasterConfig(newSpace(t).Path))
	for _, url := range []string{kit.Namespaces + "/default", kit.LogicalCluster} {
		c.Patch(url, "{metadata: {"+ownedBy(ghost(family{"v1", "Namespace", ""}))+"}}").OK()
		c.Await(url, ownerNames, "").Has(".metadata.deletionTimestamp", "")
	}
}

func TestAnOwnerThatCannotBeReadIsNotGone(t *testing.T) {
	t.Parallel()
	encryptWith := func(key string) []string {
		secret := base64.StdEncoding.EncodeToString([]byte(strings.Repeat(key, 32)))
		return []string{"--encryption-provider-config", kit.WriteFile(t, "encryption.yaml", `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [leases.coordination.k8s.io], providers: [{aesgcm: {keys: [{name: `+key+`, secret: `+secret+`}]}}]}]`)}
	}
	server := kit.StartProcess(t, encryptWith("a")...)
	sealed := family{
		"coordination.k8s.io/v1", "Lease", "/apis/coordination.k8s.io/v1/namespaces/default/leases",
	}.create(server.Admin, "sealed")
	plain := configMaps.create(server.Admin, "plain")
	kept := configMaps.create(server.Admin, "kept", ownedBy(plain, sealed))
	witness := configMaps.create(server.Admin, "witness", ownedBy(plain))

	server.Kill()
	server.Restart(encryptWith("b")...)
	server.Admin.Get(sealed.path()).Want(http.StatusInternalServerError)
	server.Admin.Delete(plain.path()).OK()
	server.Admin.AwaitCode(witness.path(), http.StatusNotFound)
	server.Admin.Get(kept.path()).Has(ownerNames, "plain sealed")

	server.Kill()
	server.Restart()
	server.Admin.Await(kept.path(), ownerNames, "sealed")
}

func TestWhatCollectionCosts(t *testing.T) {
	t.Parallel()
	server := startOpenServer(t)
	ws := spaceOn(t, server.Server)
	server.awaitNoKeys("/w/")
	for _, policy := range []string{"Background", "Foreground", "Orphan"} {
		before := server.revision()
		owner := configMaps.create(ws.Client, "owner")
		configMaps.create(ws.Client, "dependent", ownedBy(owner)).remove(policy)
		owner.remove(policy)
		ws.Get(owner.path()).Want(http.StatusNotFound)
		server.awaitNoKeys("/w/")
		if server.revision() != before+4 {
			t.Errorf("%s: two creates and two deletes took %d transactions", policy, server.revision()-before)
		}
	}

	owner := configMaps.create(ws.Client, "owner")
	dependent := configMaps.create(ws.Client, "dependent", ownedBy(owner), held)
	owner.remove("Foreground")
	dependent.awaitMarked()
	if keys := server.keys("/i/owner/" + ws.ID); len(keys) != 1 {
		t.Errorf("one reference has the keys %q", keys)
	}
	root := ws.In("root")
	root.Delete(kit.Workspaces + "/" + strings.TrimPrefix(ws.Path, "root:")).OK()
	dependent.release()
	root.Delete("/deleted-workspaces?name=" + strings.TrimPrefix(ws.Path, "root:")).OK()
	server.awaitNoKeys(ws.ID)
}

func TestDeletionsFinishAfterACrash(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	c := server.Admin
	c.Post(kit.Namespaces, `{metadata: {name: doomed}}`).OK()
	c.Create(kit.CRD("Widget", "Namespaced", "")).OK()
	doomed := family{"v1", "ConfigMap", kit.Namespaces + "/doomed/configmaps"}
	owners := map[string]node{}
	const each = 60
	for _, policy := range []string{"Background", "Foreground", "Orphan"} {
		label := strings.ToLower(policy)
		owners[policy] = configMaps.create(c, label)
		for i := range each {
			configMaps.create(c, fmt.Sprint(label, i), ownedBy(owners[policy]), "labels: {of: "+label+"}")
		}
	}
	// These three make sure that there is work left, however quick the server is.
	blockers := []node{
		configMaps.create(c, "blocker", ownedBy(owners["Foreground"]), held),
		doomed.create(c, "blocker", held), widgets.create(c, "blocker", held),
	}

	c.Delete(kit.Namespaces + "/doomed").OK()
	c.Delete(kit.CRDs + "/widgets.example.io").OK()
	for _, policy := range []string{"Foreground", "Orphan", "Background"} {
		owners[policy].remove(policy)
	}
	server.Kill()
	server.Restart()
	c = server.Admin

	for _, blocker := range blockers {
		blocker.client = c
		blocker.awaitMarked()
		blocker.release()
	}
	for _, url := range []string{
		owners["Foreground"].path(), owners["Orphan"].path(), kit.Namespaces + "/doomed", kit.CRDs + "/widgets.example.io",
	} {
		c.AwaitCode(url, http.StatusNotFound)
	}
	c.Await(kit.ConfigMaps+"?labelSelector=of+in+(background,foreground)", kit.Names, "")
	orphans := c.Get(kit.ConfigMaps+"?labelSelector=of%3Dorphan").Has(".items[*].metadata.ownerReferences", "")
	if left := len(strings.Fields(orphans.Field(kit.Names))); left != each {
		t.Errorf("%d of %d orphans are left", left, each)
	}
	server.Check()
}

func TestMoreDependentsThanOnePage(t *testing.T) {
	t.Parallel()
	c := newSpace(t).Client
	first, second := configMaps.create(c, "first"), configMaps.create(c, "second")
	for i := range 300 {
		configMaps.create(c, fmt.Sprint("n", i), ownedBy(first, second), "labels: {many: x}")
	}
	first.remove("Orphan")
	awaitGone(first)
	const many = kit.ConfigMaps + "?labelSelector=many"
	c.Get(many).Has(".items[*]"+ownerNames, strings.TrimSpace(strings.Repeat("second ", 300)))
	second.remove("Foreground")
	awaitGone(second)
	c.Get(many).Has(kit.Names, "")
}
