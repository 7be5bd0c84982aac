package publish_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/agent/publish"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

func TestWithRealServers(t *testing.T) {
	kube, coppice := kit.StartKubeAPIServer(t), coppicetest.Start(t)
	for name, test := range map[string]func(*scene){
		"built-in kinds take manifests and statuses": testBuiltInKinds,
		"some kinds are refused":                     testRefusedKinds,
		"a large CRD keeps all its features":         testLargeCRD,
		"breaking changes are held back":             testBreakingChanges,
		"a dropped version is held back":             testDroppedVersion,
		"each entry has one owner":                   testOwners,
		"claims are shared":                          testClaims,
	} {
		t.Run(name, func(t *testing.T) { test(newScene(t, kube, coppice)) })
	}
}

const exportPath = "/apis/apis.kcp.io/v1alpha2/apiexports/shop"

// scene is a provider with the export shop, and a tenant who has bound it.
type scene struct {
	*testing.T
	cluster                *publish.Cluster
	kube, provider, tenant *kit.Client
	// agent has the fewest rights that Export is said to need.
	agent *rest.Config
	// methods are those of the agent's requests in the last call of publish.
	methods []string
	// beforePut runs once, before the agent's next update that is no dry run.
	beforePut func()
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func newScene(t *testing.T, kube *rest.Config, coppice *coppicetest.Server) *scene {
	cluster, err := publish.NewCluster(kube)
	kit.Must(t, err)
	home := coppice.Workspace(t)
	s := &scene{
		T: t, cluster: cluster, kube: kit.NewClient(t, kube), agent: coppice.UserConfig(t, home.Path, "agent"),
		provider: kit.NewClient(t, home.Config()), tenant: kit.NewClient(t, coppice.Workspace(t).Config()),
	}
	s.agent.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			s.methods = append(s.methods, request.Method)
			if run := s.beforePut; run != nil && request.Method == http.MethodPut && !request.URL.Query().Has("dryRun") {
				s.beforePut = nil
				run()
			}
			return next.RoundTrip(request)
		})
	})
	s.provider.Create(`{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: shop}}`).OK()
	s.provider.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: agent}, rules: [
  {nonResourceURLs: [/], verbs: [access]},
  {apiGroups: [apis.kcp.io], resources: [apiexports], resourceNames: [shop], verbs: [get, update]},
  {apiGroups: [apis.kcp.io], resources: [apiresourceschemas], verbs: [get, create]}]}`).OK()
	s.provider.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: agent},
  roleRef: {kind: ClusterRole, name: agent}, subjects: [{kind: User, name: agent}]}`).OK()
	s.tenant.Create(kit.Binding("shop", home.Path, "shop")).OK()
	return s
}

func (s *scene) describe(spec string) (*publish.API, error) {
	var decoded v1alpha1.PublishedResourceSpec
	kit.Must(s, yaml.UnmarshalStrict([]byte("{"+spec+"}"), &decoded))
	return s.cluster.Describe(s.Context(), &decoded)
}

// offer waits for the kind to appear.
func (s *scene) offer(name, spec string) publish.Offer {
	s.Helper()
	offer := publish.Offer{Name: name}
	kit.Eventually(s, func() (err error) {
		offer.API, err = s.describe(spec)
		return err
	})
	return offer
}

func resource(kind string) string {
	return fmt.Sprintf("resource: {apiGroup: example.io, kind: %s}", kind)
}

// install creates a CRD of example.io, or changes its spec.
func (s *scene) install(kind, crd string) {
	s.Helper()
	s.kube.Do(http.MethodPatch, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"+strings.ToLower(kind)+
		"s.example.io?fieldManager=test", "application/apply-patch+yaml", string(kit.JSON(s, crd))).OK()
}

// export returns a new one each time, as after a restart.
func (s *scene) export(agent string) *publish.Export {
	export, err := publish.NewExport(s.agent, "shop", agent)
	kit.Must(s, err)
	return export
}

func (s *scene) publish(agent string, offers ...publish.Offer) publish.Result {
	s.Helper()
	s.methods = nil
	result, err := s.export(agent).Publish(s.Context(), offers)
	kit.Must(s, err)
	return result
}

func (s *scene) mustPublish(agent string, offers ...publish.Offer) publish.Result {
	s.Helper()
	result := s.publish(agent, offers...)
	for _, offer := range offers {
		want := publish.Outcome{
			Schema: offer.API.Schema.Name, Exported: offer.API.Exported,
			Source: offer.API.Source,
		}
		if got := result.Outcomes[offer.Name]; got != want {
			s.Fatalf("%s: got %+v, want %+v", offer.Name, got, want)
		}
	}
	return result
}

func (s *scene) wantProblem(err error, reason string, texts ...string) {
	s.Helper()
	if got := fault.ReasonOf(err, ""); got != reason {
		s.Fatalf("got %q (%v), want %s", got, err, reason)
	}
	kit.Contains(s, err.Error(), texts...)
}

func (s *scene) wantRequests(methods string) {
	s.Helper()
	if got := strings.Join(s.methods, " "); got != methods {
		s.Fatalf("the agent sent %s, want %s", got, methods)
	}
}

func collection(at publish.Endpoint) string {
	prefix := "/apis/"
	if at.Resource.Group == "" {
		prefix = "/api/"
	}
	return prefix + at.Resource.GroupVersion().String() + "/namespaces/default/" + at.Resource.Resource
}
