// Package admission tests webhooks, policies, quota and the egress rule through the real server.
package admission

import (
	"os"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	registration       = "/apis/admissionregistration.k8s.io/v1/"
	mutatingWebhooks   = registration + "mutatingwebhookconfigurations"
	validatingWebhooks = registration + "validatingwebhookconfigurations"
	mutatingPolicies   = registration + "mutatingadmissionpolicies"
	mutatingBindings   = registration + "mutatingadmissionpolicybindings"
	validatingPolicies = registration + "validatingadmissionpolicies"
	validatingBindings = registration + "validatingadmissionpolicybindings"

	dryRun = "?dryRun=All"
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	os.Exit(kit.WithEngine(func(flags ...string) int {
		return coppicetest.Run(m, append(flags, "--webhook-allow-cidrs=127.0.0.0/8")...)
	}))
}

// space is a test's own workspace, with kcp-admin's client for it.
type space struct {
	*coppicetest.Workspace
	*kit.Client
}

func newSpace(t *testing.T) space {
	t.Helper()
	return spaceOn(t, coppicetest.Shared(t))
}

func spaceOn(t *testing.T, server *coppicetest.Server) space {
	t.Helper()
	ws := server.Workspace(t)
	return space{ws, kit.NewClient(t, ws.Config())}
}

func (s space) child(t *testing.T) space {
	t.Helper()
	ws := s.Child(t)
	return space{ws, kit.NewClient(t, ws.Config())}
}

func (s space) master(t *testing.T) *kit.Client {
	t.Helper()
	return kit.NewClient(t, coppicetest.Shared(t).MasterConfig(s.Path))
}

// namespace creates one. Its metadata is YAML, such as "name: a".
func (s space) namespace(metadata string) {
	s.T.Helper()
	s.Post(kit.Namespaces, `{metadata: {`+metadata+`}}`).OK()
}

// consumerOf returns a workspace that has bound the provider's gadgets.
func consumerOf(t *testing.T, provider space) space {
	t.Helper()
	consumer := newSpace(t)
	consumer.Create(kit.Binding("gadgets", provider.Path, "gadgets")).Has(".status.phase", "Bound")
	return consumer
}

func newProvider(t *testing.T) space {
	t.Helper()
	provider := newSpace(t)
	kit.ExportGadgets(provider.Client)
	return provider
}

func configMapsIn(namespace string) string { return kit.Namespaces + "/" + namespace + "/configmaps" }
func gadgetsIn(namespace string) string {
	return "/apis/example.io/v1/namespaces/" + namespace + "/gadgets"
}

// rule matches every write of a resource.
func rule(resource string) string {
	return `{operations: ["*"], apiGroups: ["*"], apiVersions: ["*"], resources: ["` + resource + `"]}`
}

// twoVersions is a CRD of Things in example.io/v1 and v2. Its conversion is YAML.
func twoVersions(conversion string) string {
	const schema = `schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}`
	return `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.example.io},
  spec: {group: example.io, scope: Cluster, names: {kind: Thing, plural: things}, conversion: {` + conversion + `},
    versions: [{name: v1, served: true, storage: true, ` + schema + `}, {name: v2, served: true, storage: false, ` + schema + `}]}}`
}
