package sharing

import (
	"maps"
	"net/http"
	"slices"
	"testing"

	"k8s.io/client-go/discovery"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestAWriteThatCreatesNeedsTheClaimsVerb(t *testing.T) {
	t.Parallel()
	const lease = "/apis/coordination.k8s.io/v1/namespaces/default/leases/a"
	patches, updates := claimOn("", "secrets", "get, patch"), claimOn("coordination.k8s.io", "leases", "get, update")
	s := newClaimant(t, patches, updates)
	tenant := s.consumer(patches.accepted(), updates.accepted())
	tenant.Create(secret("name: old")).OK()
	// Rights in the consumer itself do not count in the view.
	tenant.grant("User", "controller", mayAll)
	for _, view := range []*kit.Client{s.view(tenant.ID), s.AtURL(s.url() + "/clusters/" + tenant.ID)} {
		apply(view, secrets+"/old", secret("name: old")).OK()
		apply(view, secrets+"/new", secret("name: new")).Want(http.StatusForbidden, "create")
		view.Put(lease, "{metadata: {name: a}}").Want(http.StatusForbidden, "create")
	}
	creates := claimOn("", "secrets", "patch, create")
	s.ask(creates)
	s.answer(tenant, creates.accepted())
	tenant.Await(kit.Bindings+"/claimant", ".status.exportPermissionClaims[*].verbs[*]", "patch create")
	apply(s.view(tenant.ID), secrets+"/new", secret("name: new")).Want(http.StatusCreated)
}

func TestClaimsThatCouldHaveNoEffectAreRefused(t *testing.T) {
	t.Parallel()
	reviews := claimOn("authentication.k8s.io", "tokenreviews", "create")
	s := newClaimant(t, reviews, onSecrets)
	for refused, cause := range map[claim]string{
		claimOn("", "secrets", "read"):                       `Unsupported value: "read"`,
		reviews + ", defaultSelector: {matchLabels: {a: b}}": "must be matchAll",
	} {
		s.Patch(kit.Exports+"/claimant", "{spec: {permissionClaims: [{"+string(refused)+"}]}}").Want(http.StatusForbidden, cause)
	}
	tenant := newSpace(t)
	tenant.Create(s.binding(claimOn("", "secrets", "Get").accepted())).Want(http.StatusForbidden, `Unsupported value: "Get"`)
	tenant.Create(s.binding(reviews.within("matchLabels: {a: b}"))).Want(http.StatusForbidden, "must be matchAll")
}

func TestOpenAPIIndexOfAVirtualWorkspace(t *testing.T) {
	t.Parallel()
	s := newService(t, onSecrets)
	tenant := s.consumer()
	want := []string{
		"api", "api/v1", "apis", "apis/apis.kcp.io", "apis/apis.kcp.io/v1alpha1", "apis/apis.kcp.io/v1alpha2",
		"apis/example.io", "apis/example.io/v1", "version",
	}
	for _, client := range []*kit.Client{s.view("*"), s.view(tenant.ID), tenant.Client} {
		paths, err := discovery.NewDiscoveryClientForConfigOrDie(client.Config).OpenAPIV3().Paths()
		kit.Must(t, err)
		if got := slices.Sorted(maps.Keys(paths)); client != tenant.Client && !slices.Equal(got, want) {
			t.Errorf("%s lists %q, want %q", client.Config.Host, got, want)
		}
		for name, model := range map[string]string{
			"api": "meta.v1.ServerAddressByClientCIDR", "apis": "meta.v1.GroupVersionForDiscovery",
			"apis/example.io": "meta.v1.APIGroup", "version": "version.Info",
		} {
			document, err := paths[name].Schema("application/json")
			kit.Must(t, err)
			kit.Contains(t, string(document), `"/`+name+`/":{"get"`, model+`":{`)
			_, err = paths[name].Schema("application/com.github.proto-openapi.spec.v3.v1.0+protobuf")
			kit.Must(t, err)
			client.Get("/" + name + "/").OK()
		}
		client.Get("/openapi/v3/apis/missing.example.io").Want(http.StatusNotFound)
	}
}
