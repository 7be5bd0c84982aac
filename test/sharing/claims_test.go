package sharing

import (
	"crypto/sha256"
	"fmt"
	"math/big"
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func base62(text string) string {
	sum := sha256.Sum224([]byte(text))
	return new(big.Int).SetBytes(sum[:]).Text(62)
}

// claimLabel is the key that kcp gives the objects which the export claims.
func (s service) claimLabel() string {
	return "claimed.internal.apis.kcp.io/" + base62(s.ID+":"+s.export)
}

var (
	secretsDigest = base62(`{"resource":"secrets","verbs":null}`)
	claimsValid   = kit.Condition("PermissionClaimsValid", "status")
	claimsFault   = kit.Condition("PermissionClaimsValid", "reason")
)

func TestAClaimHoldsWhileItIsAccepted(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets)
	tenant := s.consumer()
	tenant.Get(binding).Has(".status.exportPermissionClaims[*].resource", "secrets").Has(".status.appliedPermissionClaims", "")
	tenant.Post(secrets, secret("name: a")).OK()
	across, inside, label := s.view("*"), s.view(tenant.ID), kit.Label(s.claimLabel())
	across.Get(allSecrets).Has(kit.Names, "")

	s.answer(tenant, onSecrets.accepted()).Has(".status.appliedPermissionClaims[*].resource", "secrets").Has(claimsValid, "True")
	inside.Get(secrets + "/a").OK()
	s.awaitClaims(tenant)
	across.Get(allSecrets).Has(kit.Names, "a").Has(".items[0]"+label, secretsDigest).Has(".items[0]"+clusterOf, tenant.ID)

	s.answer(tenant, onSecrets.rejected()).OK()
	across.Get(allSecrets).Has(kit.Names, "")
	inside.Get(secrets).Want(http.StatusForbidden)
	tenant.Await(secrets+"/a", label, "")

	s.answer(tenant, onSecrets.accepted()).OK()
	s.ask()
	inside.Get(secrets + "/a").Want(http.StatusForbidden)
	tenant.Await(binding, claimsFault, "InvalidPermissionClaims")
	tenant.Await(secrets+"/a", label, "")

	s.ask(onSecrets)
	across.Await(allSecrets, kit.Names, "a")
	tenant.Delete(binding).OK()
	tenant.AwaitCode(binding, http.StatusNotFound)
	inside.Get(secrets + "/a").Want(http.StatusForbidden)
	across.Get(allSecrets).Has(kit.Names, "")
	tenant.Await(secrets+"/a", label, "").Has(".data.password", "c3dvcmRmaXNo")
}

func TestEditsToClaimLabelsAreUndone(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets)
	tenant := s.consumer(onSecrets.within("matchLabels: {shared: always}"))
	label, forged := kit.Label(s.claimLabel()), fmt.Sprintf("labels: {%s: %s}", s.claimLabel(), secretsDigest)
	tenant.Post(secrets, secret("name: private, "+forged)).Has(label, "")
	tenant.Patch(secrets+"/private", "{metadata: {"+forged+"}}").Has(label, "")
	tenant.Post(kit.ConfigMaps, kit.ConfigMap("name: private, "+forged)).Has(label, "")
	before := tenant.Post(secrets, secret("name: shared, labels: {shared: always}")).Has(label, secretsDigest).Field(revision)
	for _, client := range []*kit.Client{tenant.Client, s.view(tenant.ID)} {
		client.Patch(secrets+"/shared", "{metadata: {labels: {"+s.claimLabel()+": null}}}").Has(label, secretsDigest).Has(revision, before)
	}
	s.view("*").Get(allSecrets).Has(kit.Names, "shared")
}

func TestOnlyAClaimToWatchLabelsObjects(t *testing.T) {
	t.Parallel()
	reading := claimOn("", "secrets", "get, list")
	s := newService(t, reading)
	tenant := s.consumer()
	before := tenant.Post(secrets, secret("name: a")).OK().Field(revision)
	s.answer(tenant, reading.accepted()).OK()
	s.awaitClaims(tenant)
	s.view("*").Get(allSecrets).Has(".items[*]"+revision, before).Has(".items[*].metadata.labels", "")
}

func TestSelectorsBoundWhatTheProviderReadsAndWrites(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets)
	tenant := s.consumer(onSecrets.within("matchLabels: {team: red}, matchExpressions: [{key: stage, operator: NotIn, values: [live]}]"))
	view, team := s.view(tenant.ID), kit.Label("team")
	tenant.Post(secrets, secret("name: blue, labels: {team: blue}")).OK()
	view.Post(secrets, secret("name: red")).Has(team, "red")
	view.Put(secrets+"/red", secret("name: red")).Has(team, "red")
	apply(view, secrets+"/applied", secret("name: applied")).Has(team, "red")
	view.Delete(secrets + "/applied").OK()
	view.Post(secrets, secret("name: x, labels: {team: blue}")).Want(http.StatusForbidden, "protected label team must have value red")
	view.Patch(secrets+"/red", "{metadata: {labels: {team: blue}}}").Want(http.StatusForbidden, "protected label team must have value red")
	view.Post(secrets, secret("name: x, labels: {stage: live}")).Want(http.StatusForbidden, "object does not match required labels")
	view.Patch(secrets+"/red", "{metadata: {labels: {stage: live}}}").Want(http.StatusForbidden, "object does not match required labels")
	view.Post(secrets, secret("name: blue")).Want(http.StatusConflict)
	view.Patch(secrets+"/blue?dryRun=All", "{metadata: {labels: {team: red}}}").Want(http.StatusNotFound)
	view.Delete(secrets + "/blue?dryRun=All").Want(http.StatusNotFound)
	view.Get(secrets).Has(kit.Names, "red")

	s.answer(tenant, onSecrets.within("matchLabels: {team: blue}")).OK()
	view.Get(secrets + "/red").Want(http.StatusNotFound)
	s.awaitClaims(tenant)
	view.Get(secrets).Has(kit.Names, "blue")
	tenant.Get(secrets+"?labelSelector="+s.claimLabel()).Has(kit.Names, "blue")

	for _, selector := range []string{
		"", "matchAll: true, matchLabels: {a: b}", "matchLabels: {'no spaces': b}", "matchExpressions: [{key: a, operator: Near}]",
	} {
		s.answer(tenant, onSecrets.within(selector)).Want(http.StatusForbidden, "spec.permissionClaims[0].selector")
	}
}

func TestBindingsReportClaimsThatDoNotFit(t *testing.T) {
	t.Parallel()
	owner := newService(t)
	onGadgets := claimOn("example.io", "gadgets", "get, list")
	s, tenant := newClaimant(t, onGadgets.of(owner.identity)), owner.consumer()
	tenant.Post(kit.Gadgets, kit.Gadget("name: a")).OK()
	s.bindIn(tenant, onGadgets.of(strings.Repeat("0", 64)).accepted())
	s.awaitClaims(tenant).Has(claimsFault, "InvalidPermissionClaims")
	s.view(tenant.ID).Get(kit.Gadgets).Want(http.StatusForbidden)

	s.answer(tenant, claimOn("example.io", "gadgets", "list").of(owner.identity).accepted()).
		Has(claimsFault, "PermissionClaimsMismatch").Has(kit.Condition("PermissionClaimsValid", "severity"), "Warning")
	s.answer(tenant, onGadgets.of(owner.identity).accepted()).OK()
	s.awaitClaims(tenant).Has(claimsValid, "True")
	s.view(tenant.ID).Get(kit.Gadgets).Has(kit.Names, "a")
}

func TestAClaimByIdentityReachesOnlyThatIdentity(t *testing.T) {
	t.Parallel()
	owner, namesake := newService(t), newService(t)
	onGadgets := claimOn("example.io", "gadgets", every).of(owner.identity)
	s := newClaimant(t, onGadgets)
	right, wrong, local := s.consumer(onGadgets.accepted()), s.consumer(onGadgets.accepted()), s.consumer(onGadgets.accepted())
	owner.bindIn(right)
	namesake.bindIn(wrong)
	local.Create(kit.CRD("Gadget", "Namespaced", "")).OK()
	for _, tenant := range []space{right, wrong, local, owner.consumer()} {
		tenant.Post(kit.Gadgets, kit.Gadget("name: a")).OK()
	}
	s.view("*").Get(allGadgets).Has(".items[*]"+clusterOf, right.ID)
	for _, tenant := range []space{wrong, local} {
		s.view(tenant.ID).Get(kit.Gadgets + "/a").Want(http.StatusNotFound)
		s.view(tenant.ID).Post(kit.Gadgets, kit.Gadget("name: b")).Want(http.StatusNotFound)
	}
}

func TestAClaimOnBindingsRevealsTheOthersAndBindsNothing(t *testing.T) {
	t.Parallel()
	onBindings := claimOn("apis.kcp.io", "apibindings", every)
	s, forbidden := newClaimant(t), newService(t)
	tenant, reticent := s.consumer(), s.consumer()
	const exports = ".items[*].spec.reference.export.name"
	view := s.view(tenant.ID)
	view.Get(kit.Bindings).Has(exports, "claimant")
	view.Get("/apis/apis.kcp.io/v1alpha1/apibindings").Has(exports, "claimant")
	view.Delete(kit.Bindings + "/claimant").Want(http.StatusForbidden)

	s.ask(onBindings)
	view.Get(kit.Bindings).Has(exports, "claimant")
	s.answer(tenant, onBindings.accepted()).OK()
	view.Await(kit.Bindings, exports, "claimant tenancy.kcp.io topology.kcp.io")
	wantSet(t, s.view("*").Get(kit.Bindings).OK().Field(".items[*]"+clusterOf), tenant.ID, tenant.ID, tenant.ID, reticent.ID)
	s.view(reticent.ID).Patch(kit.Bindings+"/claimant",
		"{spec: {permissionClaims: ["+onBindings.accepted()+"]}}").Want(http.StatusForbidden)
	view.Patch(kit.Bindings+"/claimant/status", "{status: {phase: Binding}}").Want(http.StatusForbidden)

	// Nor may it bind an export of the consumer itself.
	kit.ExportGadgets(tenant.Client)
	for _, manifest := range []string{forbidden.binding(), kit.Binding("gadgets", "", "gadgets")} {
		view.Post(kit.Bindings, manifest).Want(http.StatusForbidden, "no permission to bind")
		apply(view, binding, manifest).Want(http.StatusForbidden, "no permission to bind")
	}
	forbidden.grant("User", "controller", mayBind)
	view.Post(kit.Bindings, forbidden.binding()).Has(phase, "Bound")
}

// robot returns the client of the workspace's default service account.
func (s space) robot() *kit.Client {
	s.T.Helper()
	config := rest.AnonymousClientConfig(s.Client.Config)
	config.BearerToken = s.Post("/api/v1/namespaces/default/serviceaccounts/default/token", "{spec: {}}").OK().Field(".status.token")
	return kit.NewClient(s.T, config)
}

func TestAServiceAccountListsClaimedWorkspacesAndLogicalClusters(t *testing.T) {
	t.Parallel()
	s := newClaimant(t)
	onWorkspaces := claimOn("tenancy.kcp.io", "workspaces",
		every).of(s.In("root").Get(kit.Exports + "/tenancy.kcp.io").OK().Field(".status.identityHash"))
	onClusters := claimOn("core.kcp.io", "logicalclusters", every)
	s.ask(onWorkspaces, onClusters)
	s.grant("User", "system:serviceaccount:default:default", onContent(every))
	tenant := newSpace(t)
	tenant.Post(kit.Workspaces, kit.Workspace("child", "")).OK()
	s.bindIn(tenant, onWorkspaces.accepted(), onClusters.accepted())
	for _, cluster := range []string{"*", tenant.ID} {
		view := s.robot().AtURL(s.url() + "/clusters/" + cluster)
		view.Get(kit.Workspaces).Has(kit.Names, "child")
		view.Get("/apis/core.kcp.io/v1alpha1/logicalclusters").Has(".items[*]"+clusterOf, tenant.ID)
	}
	s.view(tenant.ID).Patch(kit.Workspaces+"/child/status", "{status: {phase: Scheduling}}").Want(http.StatusForbidden)
	s.answer(tenant).OK()
	tenant.Await(kit.LogicalCluster, kit.Label(s.claimLabel()), "")
}

func TestClaimedReviewsAreEvaluatedInTheConsumer(t *testing.T) {
	t.Parallel()
	claims := []claim{
		claimOn("authentication.k8s.io", "tokenreviews", "create"),
		claimOn("authorization.k8s.io", "subjectaccessreviews", "create"),
		claimOn("authorization.k8s.io", "localsubjectaccessreviews", "create"),
	}
	s := newClaimant(t, claims...)
	tenant, reticent := s.consumer(claims[0].accepted(), claims[1].accepted(), claims[2].accepted()), s.consumer()
	tenant.grant("User", "alice", mayEnter, rule("", "secrets", "get"))
	s.grant("User", "bob", mayAll)
	for _, url := range []string{
		"/apis/authorization.k8s.io/v1/subjectaccessreviews", "/apis/authorization.k8s.io/v1/namespaces/default/localsubjectaccessreviews",
	} {
		const question = "{spec: {user: %s, groups: [system:authenticated], resourceAttributes: " +
			"{namespace: default, verb: get, resource: secrets}}}"
		for user, allowed := range map[string]string{"alice": "true", "bob": "false", "controller": "false"} {
			s.view(tenant.ID).Post(url, fmt.Sprintf(question, user)).Has(".status.allowed", allowed)
		}
		s.view(tenant.ID).Post(url, "{spec: {user: controller, resourceAttributes: {namespace: default, "+
			"verb: escalate, group: rbac.authorization.k8s.io, resource: roles}}}").
			Has(".status.allowed", "false")
		s.view(reticent.ID).Post(url, fmt.Sprintf(question, "alice")).Want(http.StatusForbidden)
	}
	review := func(owner space) *kit.Response {
		return s.view(tenant.ID).Post("/apis/authentication.k8s.io/v1/tokenreviews",
			"{spec: {token: "+owner.robot().Config.BearerToken+"}}")
	}
	review(tenant).Has(".status.user.username", "system:serviceaccount:default:default")
	review(reticent).Has(".status.user.username", "")
}

func TestOneClaimCoversBothEventGroups(t *testing.T) {
	t.Parallel()
	for _, group := range []string{"", "events.k8s.io"} {
		onEvents := claimOn(group, "events", every)
		s := newClaimant(t, onEvents)
		tenant := s.consumer(onEvents.accepted())
		s.view(tenant.ID).Post("/api/v1/namespaces/default/events",
			"{metadata: {name: a}, involvedObject: {namespace: default, name: b}}").OK()
		s.view("*").Get("/apis/events.k8s.io/v1/events").Has(kit.Names, "a")
	}
}

func TestAClaimOnRoleBindingsHandsOutAnyRole(t *testing.T) {
	t.Parallel()
	onRoleBindings := claimOn("rbac.authorization.k8s.io", "clusterrolebindings", "create")
	s := newClaimant(t, onRoleBindings)
	tenant := s.consumer(onRoleBindings.accepted())
	s.view(tenant.ID).Post("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
		"{metadata: {name: a}, roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: User, name: alice}]}").OK()
	tenant.as("alice").Get(secrets).OK()
}

func TestMaintainedBindingsFollowTheExportsClaims(t *testing.T) {
	t.Parallel()
	s, parent := newService(t, claimOn("", "configmaps", "get")), newSpace(t)
	for _, lifecycle := range []string{"Maintain", "InitializeOnly"} {
		parent.Create(
			fmt.Sprintf(
				`{apiVersion: tenancy.kcp.io/v1alpha1, kind: WorkspaceType, metadata: {name: %s},
    spec: {extend: {with: [{name: universal, path: root}]},
  defaultAPIBindingLifecycle: %s, defaultAPIBindings: [{path: %q, export: gadgets}]}}`, strings.ToLower(lifecycle), lifecycle, s.Path)).OK()
		parent.Post(kit.Workspaces, kit.Workspace(strings.ToLower(lifecycle), "type: {name: "+strings.ToLower(lifecycle)+"}")).OK()
		parent.Await(kit.Workspaces+"/"+strings.ToLower(lifecycle), phase, "Ready")
	}
	kept, once := parent.In(parent.Path+":maintain"), parent.In(parent.Path+":initializeonly")
	for _, tenant := range []*kit.Client{kept, once} {
		tenant.Post(secrets, secret("name: shared, labels: {a: b}")).OK()
		tenant.Post(secrets, secret("name: private")).OK()
	}
	s.ask(onSecrets + ", defaultSelector: {matchLabels: {a: b}}")
	const answered = ".items[*].spec.permissionClaims[*].resource"
	kept.Await(kit.Bindings, answered, "secrets")
	s.view("*").Await(allSecrets, kit.Names, "shared")
	once.Get(kit.Bindings).Has(answered, "configmaps")
}

func TestAClaimOnSecretsBorrowsNoAccountsToken(t *testing.T) {
	t.Parallel()
	onAccounts := claimOn("", "serviceaccounts", "get")
	s := newClaimant(t, onSecrets, onAccounts)
	tenant := s.consumer(onSecrets.accepted(), onAccounts.within("matchLabels: {for: provider}"))
	tenant.Post("/api/v1/namespaces/default/serviceaccounts", "{metadata: {name: lent, labels: {for: provider}}}").OK()
	const token = "{metadata: {name: token, annotations: {kubernetes.io/service-account.name: " +
		"%s}}, type: kubernetes.io/service-account-token}"
	view := s.view(tenant.ID)
	view.Post(secrets, fmt.Sprintf(token, "default")).Want(http.StatusForbidden, `service account "default"`)
	view.Post(secrets, fmt.Sprintf(token, "lent")).OK()
	view.Patch(secrets+"/token", "{metadata: {annotations: {kubernetes.io/service-account.name: default}}}").Want(http.StatusForbidden)
}
