package openapi

import (
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// customPart is part for a resource that a schema defines. It also returns the size of what is not shared.
func (d *Documents) customPart(
	r *kv.Reader, crd *apiextensionsv1.CustomResourceDefinition, version string, format Format,
) ([]item, int, error) {
	i := slices.IndexFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == version })
	if i < 0 {
		return nil, 0, fmt.Errorf("it has no version %s", version)
	}
	v := &crd.Spec.Versions[i]
	names := naming{crd.Spec.Group, version, crd.Spec.Names.Plural, crd.Spec.Names.Kind, crd.Spec.Names.ListKind}
	template, err := d.template(r, layoutOf(crd, v), format)
	if err != nil {
		return nil, 0, err
	}
	own, list, err := template.fill(names)
	if err != nil {
		return nil, 0, err
	}

	render := faithfulSchema
	if format == Protobuf {
		render = upstreamSchema
	}
	root, err := render(v.Schema, &template.added)
	if err != nil {
		return nil, 0, err
	}
	for kind, schema := range map[string]*spec.Schema{names.kind: root, names.listKind: list} {
		definition, err := encodeCustomKind(format, names, kind, schema, v.SelectableFields)
		if err != nil {
			return nil, 0, err
		}
		own = append(own, definition)
	}
	return append(own, template.common...), sizeOf(own) + len(template.common)*itemSize, nil
}

func encodeCustomKind(
	format Format, names naming, kind string, schema *spec.Schema, selectable []apiextensionsv1.SelectableField,
) (item, error) {
	kinds := []metav1.GroupVersionKind{{Group: names.group, Version: names.version, Kind: kind}}
	schema.AddExtension(endpoints.RouteMetaGVK, []map[string]string{{"group": names.group, "version": names.version, "kind": kind}})
	var fields []map[string]string
	for _, field := range selectable {
		fields = append(fields, map[string]string{"fieldPath": strings.TrimPrefix(field.JSONPath, ".")})
	}
	schema = withExtension(*schema, endpoints.RouteMetaSelectableFields, fields)

	name := names.definition(kind)
	definition, err := format.encode(definitions, name, schema)
	if err != nil {
		definition, err = format.encode(definitions, name, opaque(name, schema, err))
	}
	definition.kinds = kinds
	return definition, err
}

// naming is what one version of a custom resource is called. Validation has left nothing in it that JSON would escape.
type naming struct{ group, version, plural, kind, listKind string }

// goTypePrefixes start the names of the definitions of Go types.
var goTypePrefixes = []string{"io.k8s.api.", "io.k8s.apimachinery.", "io.k8s.apiextensions-apiserver."}

// definition names a kind as kube-apiserver does, unless it could then take the place of a type such as ObjectMeta.
func (n naming) definition(kind string) string {
	segments := strings.Split(n.group, ".")
	slices.Reverse(segments)
	name := strings.Join(append(segments, n.version, kind), ".")
	if slices.ContainsFunc(goTypePrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
		name += "_custom"
	}
	return name
}
