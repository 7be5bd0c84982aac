package testkit

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// URLs below a workspace's prefix.
const (
	Namespaces     = "/api/v1/namespaces"
	ConfigMaps     = "/api/v1/namespaces/default/configmaps"
	CRDs           = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	Workspaces     = "/apis/tenancy.kcp.io/v1alpha1/workspaces"
	WorkspaceTypes = "/apis/tenancy.kcp.io/v1alpha1/workspacetypes"
	Shards         = "/apis/core.kcp.io/v1alpha1/shards"
	LogicalCluster = "/apis/core.kcp.io/v1alpha1/logicalclusters/cluster"
	Schemas        = "/apis/apis.kcp.io/v1alpha1/apiresourceschemas"
	Exports        = "/apis/apis.kcp.io/v1alpha2/apiexports"
	Bindings       = "/apis/apis.kcp.io/v1alpha2/apibindings"
	SyncTargets    = "/apis/workload.kcp.io/v1alpha1/synctargets"
	Locations      = "/apis/scheduling.kcp.io/v1alpha1/locations"
	Placements     = "/apis/scheduling.kcp.io/v1alpha1/placements"
	Gadgets        = "/apis/example.io/v1/namespaces/default/gadgets"
)

// Example returns a file below examples/.
func Example(t testing.TB, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(Root(), "examples", name))
	Must(t, err)
	return string(content)
}

// ExportGadgets publishes the example API from the client's workspace, and returns its identity.
func ExportGadgets(provider *Client) string {
	provider.T.Helper()
	provider.Create(Example(provider.T, "gadgets/schema.yaml")).OK()
	return provider.Create(Example(provider.T, "gadgets/export.yaml")).OK().Field(".status.identityHash")
}

// Binding returns the manifest of an APIBinding. An empty path is left out.
func Binding(name, path, export string) string {
	manifest := fmt.Sprintf(
		`{apiVersion: apis.kcp.io/v1alpha2, kind: APIBinding, metadata: {name: %q}, spec: {reference: {export: {path: %q, name: %q}}}}`,
		name, path, export)
	return strings.Replace(manifest, `path: "", `, "", 1)
}

// Workspace returns the manifest of a Workspace, whose spec is YAML.
func Workspace(name, spec string) string {
	return fmt.Sprintf(`{apiVersion: tenancy.kcp.io/v1alpha1, kind: Workspace, metadata: {name: %q}, spec: {%s}}`, name, spec)
}

// Gadget returns the manifest of a Gadget. Its metadata is YAML, such as "name: a".
func Gadget(metadata string) string {
	return fmt.Sprintf(`{apiVersion: example.io/v1, kind: Gadget, metadata: {%s}}`, metadata)
}

// ConfigMap returns the manifest of a ConfigMap. Its metadata is YAML, such as "name: a".
func ConfigMap(metadata string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {%s}}`, metadata)
}

// CRD returns the manifest of a CRD in example.io/v1, whose spec has the properties, given as YAML.
func CRD(kind, scope, properties string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[2]ss.example.io},
  spec: {group: example.io, scope: %[3]s, names: {kind: %[1]s, plural: %[2]ss}, versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%[4]s}}}}}}]}}`,
		kind, strings.ToLower(kind), scope, properties)
}

// WithColumns adds printer columns, given as YAML, to a manifest that CRD returned.
func WithColumns(crd string, columns ...string) string {
	return strings.Replace(crd, "served: true,", "served: true, additionalPrinterColumns: ["+strings.Join(columns, ", ")+"],", 1)
}

// ShardOf returns the Shard that holds the client's workspace.
func ShardOf(c *Client) *Response {
	c.T.Helper()
	return c.In("root").Get(Shards + "/" + c.Get(LogicalCluster).OK().Field(Annotation("core.kcp.io/shard"))).OK()
}

// DatabaseSchema returns the APIResourceSchema <prefix>.databases.example.io. It has the versions, of which the last is
// stored. What v1 calls spec.sizeGB, a string, is the integer spec.storage.gb in v2.
func DatabaseSchema(prefix string, versions ...string) string {
	sizes := map[string]string{"v1": "sizeGB: {type: string}", "v2": "storage: {type: object, properties: {gb: {type: integer}}}"}
	var list string
	for i, version := range versions {
		list += fmt.Sprintf(
			`{name: %s, served: true, storage: %t,
    schema: {type: object, properties: {spec: {type: object, properties: {tier: {type: string}, %s}}}}},`,
			version, i == len(versions)-1, sizes[version])
	}
	return fmt.Sprintf(
		`{apiVersion: apis.kcp.io/v1alpha1, kind: APIResourceSchema, metadata: {name: %s.databases.example.io},
    spec: {group: example.io, scope: Cluster,
  names: {plural: databases, singular: database, kind: Database, listKind: DatabaseList}, conversion: {strategy: None}, versions: [%s]}}`,
		prefix, list)
}

// DatabaseConversion returns the APIConversion of a DatabaseSchema that has both versions.
func DatabaseConversion(prefix string) string {
	return `{apiVersion: apis.kcp.io/v1alpha1, kind: APIConversion, metadata: {name: ` +
		prefix + `.databases.example.io}, spec: {conversions: [
  {from: v1, to: v2, rules: [{field: .spec.sizeGB, destination: .spec.storage.gb, transformation: "int(self)"}]},
  {from: v2, to: v1, rules: [{field: .spec.storage.gb, destination: .spec.sizeGB, transformation: "string(self)"}]}]}}`
}

// PrepareDatabases creates the schemas "old" with v1, "both" with its conversion, and "new" with v2, and exports the first as "databases".
func PrepareDatabases(provider *Client) {
	provider.T.Helper()
	for _, manifest := range []string{DatabaseSchema("old", "v1"), DatabaseSchema("both", "v1", "v2"),
		DatabaseConversion("both"), DatabaseSchema("new", "v2"),
		"{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: databases}}"} {
		provider.Create(manifest).OK()
	}
	OfferDatabases(provider, "old").OK()
}

// OfferDatabases points that export at the schema with the prefix.
func OfferDatabases(provider *Client, prefix string) *Response {
	provider.T.Helper()
	return provider.Patch(Exports+"/databases",
		"{spec: {resources: [{group: example.io, name: databases, schema: "+prefix+".databases.example.io}]}}")
}

// Database returns the manifest of one in v1.
func Database(name, size string) string {
	return fmt.Sprintf("{apiVersion: example.io/v1, kind: Database, metadata: {name: %s}, spec: {tier: gold, sizeGB: %q}}", name, size)
}

// The URLs of Databases.
const (
	DatabasesV1 = "/apis/example.io/v1/databases"
	DatabasesV2 = "/apis/example.io/v2/databases"
)

// Placement returns the manifest of one in any Location of a workspace. The rest of its spec is YAML.
func Placement(name, provider, spec string) string {
	return fmt.Sprintf(`{apiVersion: scheduling.kcp.io/v1alpha1, kind: Placement, metadata: {name: %q}, spec: {locationWorkspace: %q,
  locationResource: {group: workload.kcp.io, version: v1alpha1, resource: synctargets},
  locationSelectors: [{}], %s}}`, name, provider, spec)
}

// Deployment returns the manifest of one with a single container. Further labels of its pods, and more of their spec, are YAML.
func Deployment(name, image, labels, spec string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s, %[3]s}}, spec: {containers: [{name: app, image: %[2]s}], %[4]s}}}}`, name, image, labels, spec)
}
