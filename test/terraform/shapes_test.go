package terraform

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// shape is one kind of a file in testdata, which says what the fields mean.
type shape struct {
	Group    *string
	Kind     string
	Scope    apiextensionsv1.ResourceScope
	Spec     map[string]apiextensionsv1.JSONSchemaProps
	Root     *apiextensionsv1.JSONSchemaProps
	Versions []shapeVersion
	Replaced bool
	Restless string
	Objects  map[string]map[string]any
}

type shapeVersion struct {
	apiextensionsv1.CustomResourceDefinitionVersion
	Root *apiextensionsv1.JSONSchemaProps
}

func parseShapes(t *testing.T, text string) (shapes []shape) {
	t.Helper()
	kit.Must(t, yaml.UnmarshalStrict([]byte(text), &shapes))
	return shapes
}

func readShapes(t *testing.T, file string, round int) []shape {
	t.Helper()
	text, err := os.ReadFile("testdata/" + file)
	kit.Must(t, err)
	return parseShapes(t, strings.ReplaceAll(string(text), "ROUND", fmt.Sprint(round)))
}

func (s shape) crd() *apiextensionsv1.CustomResourceDefinition {
	singular, group := strings.ToLower(s.Kind), *cmp.Or(s.Group, new("example.io"))
	crd := &apiextensionsv1.CustomResourceDefinition{
		TypeMeta: metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1", Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{
			Name:        singular + "s." + cmp.Or(group, "core"),
			Annotations: map[string]string{apiextensionsv1.KubeAPIApprovedAnnotation: "unapproved"},
		},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group, Scope: cmp.Or(s.Scope, apiextensionsv1.NamespaceScoped),
			Names: apiextensionsv1.CustomResourceDefinitionNames{
				Plural: singular + "s", Singular: singular, Kind: s.Kind, ListKind: s.Kind + "List",
			},
		},
	}
	versions := s.Versions
	if versions == nil {
		versions = []shapeVersion{{apiextensionsv1.CustomResourceDefinitionVersion{Name: "v1", Served: true, Storage: true}, s.Root}}
	}
	for _, v := range versions {
		v.Schema = &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: cmp.Or(v.Root, &apiextensionsv1.JSONSchemaProps{
			Type: "object", Properties: map[string]apiextensionsv1.JSONSchemaProps{"spec": {Type: "object", Properties: s.Spec}},
		})}
		crd.Spec.Versions = append(crd.Spec.Versions, v.CustomResourceDefinitionVersion)
	}
	return crd
}

func installAsCRDs(t *testing.T, ws space, shapes []shape) {
	t.Helper()
	for _, s := range shapes {
		// Post would read the body as YAML, which allows fewer characters.
		answer, err := ws.Try(http.MethodPost, kit.CRDs, "application/json", toJSON(t, s.crd()))
		kit.Must(t, err)
		answer.Has(kit.Condition("Established", "status"), "True")
	}
}

// export publishes shapes as the export "shapes", or moves that export to them. Their schemas' names start with prefix.
func export(t *testing.T, provider space, prefix string, shapes []shape) {
	t.Helper()
	var resources []string
	for _, s := range shapes {
		crd := s.crd()
		spec := fromJSON[map[string]any](t, toJSON(t, crd.Spec))
		for i, v := range spec["versions"].([]any) {
			v.(map[string]any)["schema"] = crd.Spec.Versions[i].Schema.OpenAPIV3Schema
		}
		spec["conversion"], crd.Name = map[string]string{"strategy": "None"}, prefix+"."+crd.Name
		provider.Post(kit.Schemas, fmt.Sprintf(`{apiVersion: apis.kcp.io/v1alpha1, kind: APIResourceSchema, metadata: %s, spec: %s}`,
			toJSON(t, crd.ObjectMeta), toJSON(t, spec))).OK()
		resources = append(resources, fmt.Sprintf(`{group: %q, name: %q, schema: %q}`, crd.Spec.Group, crd.Spec.Names.Plural, crd.Name))
	}
	provider.Do(http.MethodPatch, kit.Exports+"/shapes?fieldManager=test", "application/apply-patch+yaml",
		`{apiVersion: apis.kcp.io/v1alpha2, kind: APIExport, metadata: {name: shapes}, spec: {resources: [`+
			strings.Join(resources, ",")+`]}}`).OK()
}

// installByBinding returns the provider's workspace.
func installByBinding(t *testing.T, ws space, shapes []shape) space {
	t.Helper()
	provider := newSpace(t)
	export(t, provider, "first", shapes)
	ws.Post(kit.Bindings, kit.Binding("shapes", provider.Path, "shapes")).Has(".status.phase", "Bound")
	return provider
}

// sample is one object of a shape.
type sample struct {
	Manifest map[string]any `json:"manifest"`
	ImportID string         `json:"import_id"`

	url                string
	replaced, restless bool
}

// samplesOf returns the objects of the shapes, by "<kind>-<name>".
func samplesOf(shapes []shape) map[string]sample {
	samples := map[string]sample{}
	for _, s := range shapes {
		crd := s.crd()
		for name, content := range s.Objects {
			obj := &unstructured.Unstructured{Object: content}
			obj.SetAPIVersion(cmp.Or(obj.GetAPIVersion(), crd.Spec.Group+"/v1"))
			obj.SetKind(s.Kind)
			obj.SetName(name)
			id, url := fmt.Sprintf("apiVersion=%s,kind=%s,", obj.GetAPIVersion(), s.Kind), "/apis/"+obj.GetAPIVersion()
			if crd.Spec.Scope == apiextensionsv1.NamespaceScoped {
				obj.SetNamespace("default")
				id, url = id+"namespace=default,", url+"/namespaces/default"
			}
			samples[s.Kind+"-"+name] = sample{
				obj.Object, id + "name=" + name, url + "/" + crd.Spec.Names.Plural + "/" + name, s.Replaced, s.Restless == name,
			}
		}
	}
	return samples
}
