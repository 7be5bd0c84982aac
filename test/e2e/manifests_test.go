package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	workspaceTypes = "/apis/tenancy.kcp.io/v1alpha1/workspacetypes"
	ownCluster     = "/apis/core.kcp.io/v1alpha1/logicalclusters/cluster"
	rbacAPI        = "/apis/rbac.authorization.k8s.io/v1/"
	policyAPI      = "/apis/admissionregistration.k8s.io/v1/"
	roomQuotas     = kit.Namespaces + "/shop/resourcequotas"
	roomQuota      = roomQuotas + "/room"
	manifestOf     = "internal.tenancy.kcp.io/manifest-of"
	hardSecrets    = ".spec.hard.secrets"

	auditors = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: auditors},
  roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: User, name: auditor}]}`
	keepProd = `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: keep}, spec: {
  matchConstraints: {resourceRules: [{operations: [DELETE], apiGroups: ["*"], apiVersions: ["*"], resources: ["*"]}]},
  validations: [{expression: "oldObject.metadata.name != 'prod'"}]}},
  {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: keep},
      spec: {policyName: keep, validationActions: [Deny]}}`
	opsNamespace = "{apiVersion: v1, kind: Namespace, metadata: {name: ops, labels: {tier: platform}}}"
)

var manifestsApplied = kit.Condition("ManifestsApplied", "status")

func room(secrets int) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: room, namespace: shop}, spec: {hard: {secrets: "%d"}}}`,
		secrets)
}

func carrying(manifests ...string) string {
	return "manifests: [" + strings.Join(manifests, ", ") + "]"
}

func (s space) carry(typeName string, manifests ...string) {
	s.T.Helper()
	s.Patch(workspaceTypes+"/"+typeName, "{spec: {"+carrying(manifests...)+"}}").OK()
}

func (s space) base(name string) string { return fmt.Sprintf("{name: %s, path: %q}", name, s.Path) }

// tenantOf has alice make a workspace of one of the platform's types, in a parent of her own. It returns her clients for both.
func tenantOf(t *testing.T, platform space, typeName string) (parent, inside *kit.Client) {
	t.Helper()
	top := newSpace(t)
	bindRole(top.Client, "alice", "cluster-admin")
	grant(platform.Client, "alice", `{apiGroups: [tenancy.kcp.io], resources: [workspacetypes], verbs: [use]}`)
	parent = user(t, top.Path, "alice")
	parent.Post(kit.Workspaces, kit.Workspace("a", "type: "+platform.base(typeName))).OK()
	parent.Await(kit.Workspaces+"/a", phase, "Ready")
	return parent, parent.In(top.Path + ":a")
}

func TestATenantCannotGetRoundItsTypesManifests(t *testing.T) {
	t.Parallel()
	platform := newSpace(t)
	platform.Create(workspaceType("guarded", extendsUniversal+", "+carrying(room(0), auditors, keepProd, opsNamespace))).OK()
	parent, alice := tenantOf(t, platform, "guarded")
	id := alice.Get(ownCluster).Has(manifestsApplied, "True").Field(kit.Annotation("kcp.io/cluster"))
	alice.Create("{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: shop}}").Want(http.StatusForbidden, "exceeded quota")
	alice.Post(kit.Workspaces, kit.Workspace("prod", "")).OK()
	alice.Delete(kit.Workspaces+"/prod").Want(http.StatusUnprocessableEntity, "'keep'")

	const owned = `{metadata: {ownerReferences: [{apiVersion: v1, kind: Namespace, name: gone, uid: gone}]}}`
	for _, who := range []*kit.Client{alice, master(t, id)} {
		for _, url := range []string{
			roomQuota, rbacAPI + "clusterrolebindings/auditors", policyAPI + "validatingadmissionpolicybindings/keep",
			kit.Namespaces + "/ops", kit.Namespaces + "/shop",
		} {
			who.Delete(url).Want(http.StatusForbidden, "WorkspaceType")
			who.Patch(url, owned).Want(http.StatusForbidden, "WorkspaceType")
		}
		who.Delete(roomQuotas).Want(http.StatusForbidden, "WorkspaceType")
		who.Put(roomQuota, room(9)).Want(http.StatusForbidden, "WorkspaceType")
		who.Patch(roomQuota+"/status", `{status: {hard: {secrets: "9"}}}`).Want(http.StatusForbidden, "WorkspaceType")
		who.Patch(roomQuota, "{metadata: {annotations: null}}").Want(http.StatusForbidden, "WorkspaceType")
		who.Do(http.MethodPatch, roomQuota+"?fieldManager=a&force=true", "application/apply-patch+yaml", room(9)).Want(http.StatusForbidden,
			"WorkspaceType")
		who.Patch(kit.Namespaces+"/shop/status", owned).Want(http.StatusForbidden, "WorkspaceType")
		who.Create(kit.ConfigMap("name: a, annotations: {"+manifestOf+": 'root:team'}")).Want(http.StatusForbidden, "reserved")
	}
	// A namespace that only holds a manifest is otherwise the tenant's, and stripping its mark does nothing.
	alice.Patch(kit.Namespaces+"/shop", "{metadata: {labels: {mine: 'yes'}, annotations: null}}").Has(kit.Annotation(manifestOf),
		platform.ID+":guarded")
	alice.Create("{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: cluster-admin}, " +
		"rules: [{apiGroups: [''], resources: [configmaps], verbs: [get]}]}").OK()
	user(t, id, "auditor").Get(roomQuota).Has(hardSecrets, "0")
	deleteWorkspace(parent, "a")
}

func TestWorkspacesFollowTheirTypesManifests(t *testing.T) {
	t.Parallel()
	platform := newSpace(t)
	platform.Create(workspaceType("base", extendsUniversal)).OK()
	platform.Create(workspaceType("offer", "extend: {with: ["+platform.base("base")+"]}")).OK()
	_, alice := tenantOf(t, platform, "offer")

	// She has taken the names first, in each way that could keep them hers.
	alice.Create(
		`{apiVersion: v1, kind: Namespace,
    metadata: {name: shop, ownerReferences: [{apiVersion: v1, kind: Namespace, name: default, uid: "` +
			alice.Get(kit.Namespaces+"/default").Field(".metadata.uid") + `"}]}}`).OK()
	alice.Create(room(99)).OK()
	alice.Create(strings.Replace(auditors, "name: auditors", "name: auditors, "+hold, 1)).OK()
	alice.Delete(rbacAPI + "clusterrolebindings/auditors").OK()
	platform.carry("base", room(1), auditors, opsNamespace, keepProd)
	alice.Await(ownCluster, manifestsApplied, "True")
	alice.Get(roomQuota).Has(hardSecrets, "1")
	alice.Get(kit.Namespaces+"/shop").Has(".metadata.ownerReferences", "")
	alice.Get(rbacAPI+"clusterrolebindings/auditors").Has(".metadata.deletionTimestamp", "").Has(kit.Annotation(manifestOf),
		platform.ID+":base")

	// A type does not override its base.
	platform.carry("offer", room(50), kit.ConfigMap("name: note, namespace: default"))
	alice.AwaitCode(kit.ConfigMaps+"/note", http.StatusOK)
	alice.Get(roomQuota).Has(hardSecrets, "1")
	platform.carry("base", room(2), opsNamespace, strings.Replace(keepProd, "'prod'", "'live'", 1))
	alice.Await(roomQuota, ".status.hard.secrets", "2")
	alice.AwaitCode(rbacAPI+"clusterrolebindings/auditors", http.StatusNotFound)
	alice.Await(policyAPI+"validatingadmissionpolicies/keep", ".status.observedGeneration", "2")

	// A namespace that leaves the list stays, with what the tenant has in it.
	alice.Create(kit.ConfigMap("name: mine, namespace: ops")).OK()
	platform.carry("base")
	alice.Await(roomQuota, hardSecrets, "50")
	alice.Await(kit.Namespaces+"/ops", kit.Annotation(manifestOf), "")
	alice.Get(kit.Namespaces + "/ops/configmaps/mine").OK()
	alice.Delete(kit.Namespaces + "/ops").OK()

	// A deleted type leaves its objects as they are, and takes them up again when it comes back.
	platform.Delete(workspaceTypes + "/offer").OK()
	platform.carry("base", auditors)
	alice.AwaitCode(rbacAPI+"clusterrolebindings/auditors", http.StatusOK)
	alice.Delete(roomQuota).Want(http.StatusForbidden)
	admin := platform.In(alice.Get(ownCluster).Field(kit.Annotation("kcp.io/cluster")))
	kit.Eventually(t, func() error {
		if answer := admin.Delete(kit.ConfigMaps + "/note"); answer.Code != http.StatusOK {
			return fmt.Errorf("an admin cannot delete what a deleted type has left: %s", answer)
		}
		return nil
	})
	platform.Create(workspaceType("offer", "")).OK()
	alice.AwaitCode(roomQuota, http.StatusNotFound)
}

func TestWorkspacesGainTheManifestsOfALaterBase(t *testing.T) {
	t.Parallel()
	platform, stranger := newSpace(t), newSpace(t)
	platform.Create(workspaceType("first", extendsUniversal+", "+carrying(auditors))).OK()
	platform.Create(workspaceType("later", carrying(room(1)))).OK()
	stranger.Create(workspaceType("private", carrying(opsNamespace))).OK()
	platform.Create(workspaceType("offer", "extend: {with: ["+platform.base("first")+"]}")).OK()
	_, alice := tenantOf(t, platform, "offer")
	extend := func(bases string) {
		platform.Patch(workspaceTypes+"/offer", "{spec: {extend: {with: ["+bases+"]}}}").OK()
	}

	extend(stranger.base("private"))
	alice.Await(ownCluster, kit.Condition("TypeBasesResolved", "status"), "False")
	extend(platform.base("later"))
	alice.Await(roomQuota, hardSecrets, "1")
	platform.carry("later", room(2))
	alice.Await(roomQuota, hardSecrets, "2")
	extend("")
	alice.AwaitCode(roomQuota, http.StatusNotFound)
	alice.Get(rbacAPI + "clusterrolebindings/auditors").OK()
	alice.Get(kit.Namespaces + "/ops").Want(http.StatusNotFound)
}

func TestAWorkspaceThatLacksAManifestTakesNoNewObjects(t *testing.T) {
	t.Parallel()
	platform, rival := newSpace(t), newSpace(t)
	platform.Create(workspaceType("guarded", extendsUniversal)).OK()
	rival.Create(workspaceType("lenient", "")).OK()
	rival.Create(workspaceType("both", "extend: {with: ["+rival.base("lenient")+", "+platform.base("guarded")+"]}")).OK()
	grant(platform.Client, "alice", onType("use", "guarded"))
	_, alice := tenantOf(t, rival, "both")

	alice.Create("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").OK()
	alice.Create(kit.ConfigMap("name: a, namespace: shop, " + hold)).OK()
	alice.Delete(kit.Namespaces + "/shop").OK()
	platform.carry("guarded", room(1))
	alice.Await(ownCluster, manifestsApplied, "False")
	alice.Patch(ownCluster, "{metadata: {annotations: null}}").OK()
	alice.Create(kit.ConfigMap("name: a")).Want(http.StatusForbidden, "namespace's deletion")
	alice.Patch(kit.Namespaces+"/shop/configmaps/a", release).OK()
	alice.Await(ownCluster, manifestsApplied, "True")
	alice.Create(kit.ConfigMap("name: a")).OK()

	rival.carry("lenient", room(99))
	alice.Await(ownCluster, manifestsApplied, "False")
	alice.Create(kit.ConfigMap("name: b")).Want(http.StatusForbidden, "disagree")
	alice.Get(roomQuota).Has(hardSecrets, "1")
	rival.carry("lenient")
	alice.Await(ownCluster, manifestsApplied, "True")
}

func TestManifestsAreHeldToTheWorkspacesLimits(t *testing.T) {
	t.Parallel()
	platform := newSpace(t)
	platform.Create(workspaceType("heavy", extendsUniversal)).OK()
	_, alice := tenantOf(t, platform, "heavy")
	master(t, alice.Get(ownCluster).Field(kit.Annotation("kcp.io/cluster"))).Patch(ownCluster,
		"{metadata: {annotations: {coppice.dev/max-bytes: 64Ki}}}").OK()
	platform.carry("heavy", "{apiVersion: v1, kind: ConfigMap, metadata: {name: load, namespace: default}, data: {a: "+
		strings.Repeat("x", 100<<10)+"}}")
	kit.Contains(t, alice.Await(ownCluster, manifestsApplied, "False").Field(kit.Condition("ManifestsApplied", "message")), "load", "limit")
	alice.Get(kit.ConfigMaps + "/load").Want(http.StatusNotFound)
	platform.carry("heavy")
	alice.Await(ownCluster, manifestsApplied, "True")
}

func TestBadManifestsAreRefusedWithTheirType(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	const inShop = "name: a, namespace: shop"
	for manifests, cause := range map[string]string{
		"{}": "cannot carry",
		"{apiVersion: v1, kind: Secret, metadata: {" + inShop + "}}": "cannot carry",
		strings.Replace(room(1), "hard", "hrad", 1):                  "unknown field",
		room(-1):                            "spec.manifests[0].spec.hard[secrets]",
		room(1) + ", " + room(2):            "spec.manifests[1]: Duplicate",
		kit.ConfigMap("name: a"):            "spec.manifests[0].metadata.namespace",
		kit.ConfigMap(inShop + ", " + hold): "may have only",
		kit.ConfigMap(inShop + ", annotations: {" + manifestOf + ": a}"):                   "reserved",
		strings.Replace(auditors, "auditors", "workspace-admin", 1):                        "the server makes",
		strings.Replace(auditors, "auditors", "a/b", 1):                                    "metadata.name",
		strings.Replace(keepProd, "!=", "!!", 1):                                           "compilation failed",
		kit.ConfigMap(inShop + ", annotations: {a: " + strings.Repeat("x", 129<<10) + "}"): "Too long",
	} {
		top.Create(workspaceType("a", carrying(manifests))).Want(http.StatusUnprocessableEntity, cause)
	}
}

func TestATypesAuthorNeedsTheRightsThatItsManifestsUse(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	grant(top.Client, "bob",
		`{nonResourceURLs: [/], verbs: [access]}, {apiGroups: [tenancy.kcp.io], resources: [workspacetypes], verbs: ["*"]},
  {apiGroups: [rbac.authorization.k8s.io], resources: ["*"], verbs: [create, update]}`)
	bob := user(t, top.Path, "bob")
	bob.Post(workspaceTypes, workspaceType("a", carrying(room(1)))).Want(http.StatusForbidden, "create on all resourcequotas")
	bob.Post(workspaceTypes, workspaceType("a", carrying(auditors))).Want(http.StatusForbidden, "bind on all clusterroles")
	bob.Post(workspaceTypes,
		workspaceType("a", carrying("{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: view}}"))).
		Want(http.StatusForbidden, "escalate")
	top.Create(workspaceType("a", carrying(auditors))).OK()
	bob.Patch(workspaceTypes+"/a", "{metadata: {labels: {a: b}}}").OK()

	const steward = "steward-of-stock-types"
	grant(top.In("root"), steward, onType("patch", "team"))
	for _, change := range []string{carrying(opsNamespace), "extend: {with: [" + top.base("a") + "]}"} {
		user(t, "root", steward).Patch(workspaceTypes+"/team?dryRun=All", "{spec: {"+change+"}}").Want(http.StatusForbidden,
			"reach every tenant")
	}
}

func TestHomesFollowTheManifestsOfADefaultType(t *testing.T) {
	t.Parallel()
	server := coppicetest.Start(t)
	root := kit.NewClient(t, server.Config("root"))
	homeOf := func(who string) *kit.Client {
		client := kit.NewClient(t, server.UserConfig(t, "root", who))
		return client.In(client.Get(kit.Workspaces + "/~").OK().Field(".spec.cluster"))
	}
	early := homeOf("early")
	root.Patch(workspaceTypes+"/universal", "{spec: {"+carrying(room(1))+"}}").OK()
	homeOf("late").Get(roomQuota).Has(hardSecrets, "1")
	early.Await(roomQuota, hardSecrets, "1")
	root.Get(roomQuota).Want(http.StatusNotFound)
}
