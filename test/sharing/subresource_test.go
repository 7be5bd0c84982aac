package sharing

import (
	"net/http"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestAClaimOnTokensReachesOnlyTheClaimedAccounts(t *testing.T) {
	t.Parallel()
	const accounts, blue = "/api/v1/namespaces/default/serviceaccounts", "matchLabels: {team: blue}"
	onAccounts, onTokens := claimOn("", "serviceaccounts", "get, create"), claimOn("", "serviceaccounts/token", "create")
	s := newClaimant(t, onAccounts)
	tenant := s.consumer(onAccounts.within(blue))
	tenant.Post(accounts, "{metadata: {name: blue, labels: {team: blue}}}").OK()
	view := s.view(tenant.ID)
	token := func(account string) *kit.Response { return view.Post(accounts+"/"+account+"/token", "{}") }
	token("blue").Want(http.StatusNotFound)

	s.ask(onAccounts, onTokens)
	view.Await("/api/v1", ".resources[*].name", "serviceaccounts serviceaccounts/token")
	token("blue").Want(http.StatusForbidden, "has not accepted", "serviceaccounts/token")
	s.answer(tenant, onAccounts.within(blue), onTokens.accepted()).Has(kit.Condition("PermissionClaimsValid", "status"), "True")
	review := "{spec: {token: " + token("blue").OK().Field(".status.token") + "}}"
	tenant.Post("/apis/authentication.k8s.io/v1/tokenreviews", review).Has(".status.user.username", "system:serviceaccount:default:blue")
	token("default").Want(http.StatusNotFound)
	view.Get(accounts + "/default").Want(http.StatusNotFound)

	s.answer(tenant, onAccounts.accepted(), onTokens.within(blue)).OK()
	token("blue").OK()
	token("default").Want(http.StatusNotFound)
	s.answer(tenant, onAccounts.rejected(), onTokens.within(blue)).OK()
	token("blue").Want(http.StatusForbidden, "has not accepted")
	view.Post(accounts, "{metadata: {name: mine}}").Want(http.StatusForbidden)

	s.answer(tenant, onTokens.accepted()).Want(http.StatusForbidden, "serviceaccounts must be accepted too")
	for claims, cause := range map[string]string{
		"{" + string(onTokens) + "}": "serviceaccounts must be claimed too",
		"{" + string(onSecrets) + "}, {" + string(claimOn("", "secrets/token", every)) + "}": "no such subresource",
	} {
		s.Patch(kit.Exports+"/claimant", "{spec: {permissionClaims: ["+claims+"]}}").Want(http.StatusForbidden, cause)
	}
}

func TestClaimsOnScaleAndStatusAllowNothingElse(t *testing.T) {
	t.Parallel()
	origin := service{space: newSpace(t), export: "sizes"}
	origin.Post(kit.Schemas, strings.ReplaceAll(sizeSchema("v1", "Cluster", "cpus: {type: integer}"), "served: true",
		"served: true, subresources: {status: {}, scale: {specReplicasPath: .spec.cpus, statusReplicasPath: .status.cpus}}")).OK()
	identity := origin.Create("{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: sizes}, " +
		offerOf("v1", "{crd: {}}")[1:]).OK().Field(".status.identityHash")
	on := func(resource, verbs string) claim { return claimOn("example.io", resource, verbs).of(identity) }
	reading, scaling, reporting := on("sizes", "list, watch"), on("sizes/scale", every), on("sizes/status", "patch")
	s, tenant := newClaimant(t, reading, scaling, reporting), origin.consumer()
	tenant.Post(kit.Sizes, size("a", "team: blue")).OK()
	tenant.Post(kit.Sizes, size("b", "")).OK()
	s.bindIn(tenant, reading.within("matchLabels: {team: blue}"), scaling.accepted(), reporting.accepted())

	view := s.view(tenant.ID)
	view.Patch(kit.Sizes+"/a/scale", "{spec: {replicas: 5}}").OK()
	tenant.Get(kit.Sizes+"/a").Has(".spec.cpus", "5")
	view.Patch(kit.Sizes+"/a/status", "{}").OK()
	for _, subresource := range []string{"scale", "status"} {
		view.Patch(kit.Sizes+"/b/"+subresource, "{}").Want(http.StatusNotFound)
	}
	view.Get(kit.Sizes + "/a/status").Want(http.StatusForbidden)
	view.Get(kit.Sizes + "/a").Want(http.StatusForbidden)
	view.Patch(kit.Sizes+"/a", "{spec: {cpus: 6}}").Want(http.StatusForbidden)
	s.view("*").Get(kit.Sizes).Has(kit.Names, "a")
	if labels := tenant.Get(kit.Sizes + "/b").Field(".metadata.labels"); strings.Contains(labels, "claimed") {
		t.Errorf("a claim on a subresource has left the labels %s", labels)
	}
}
