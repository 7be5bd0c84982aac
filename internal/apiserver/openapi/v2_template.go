package openapi

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiserver/pkg/endpoints"
	endpointsopenapi "k8s.io/apiserver/pkg/endpoints/openapi"
	openapihandler "k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// layout is all that decides the URLs of a custom resource, apart from its names.
type layout struct{ coreGroup, namespaced, status, scale bool }

func layoutOf(crd *apiextensionsv1.CustomResourceDefinition, v *apiextensionsv1.CustomResourceDefinitionVersion) layout {
	l := layout{coreGroup: crd.Spec.Group == "", namespaced: crd.Spec.Scope == apiextensionsv1.NamespaceScoped}
	if v.Subresources != nil {
		l.status, l.scale = v.Subresources.Status != nil, v.Subresources.Scale != nil
	}
	return l
}

// blanks are the names of a template's resource. Each has two words, so that its
// spellings in operation ids differ from each other and from its own.
var blanks = naming{group: "blank.group", version: "blank-version", plural: "blank-plural", kind: "blank-kind", listKind: "blank-list"}

// template is what the upstream builder makes of one layout, with blanks for the names.
// The builder takes milliseconds for any resource, and filling a template a tenth of that.
type template struct {
	names  naming
	format Format
	paths  []item
	list   string
	added  addedProperties
	// common are the parameters, and the definitions of Go types.
	common []item
}

func (d *Documents) template(r *kv.Reader, l layout, format Format) (*template, error) {
	return d.templates.Get(r, fmt.Sprint(l, format), func(r *kv.Reader) (*template, int, error) {
		s := &template{names: blanks, format: format}
		if l.coreGroup {
			s.names.group = ""
		}
		document, err := blankResource(l, s.names).OpenAPIV2(s.names.version)
		if err != nil {
			return nil, 0, err
		}
		if s.paths, err = encodePaths(format, document); err != nil {
			return nil, 0, err
		}
		take := func(kind string) *spec.Schema {
			schema := document.Definitions[s.names.definition(kind)]
			delete(document.Definitions, s.names.definition(kind))
			return openapihandler.PruneDefaultsSchema(&schema)
		}
		list, err := json.Marshal(take(s.names.listKind))
		if err != nil {
			return nil, 0, err
		}
		root := take(s.names.kind).Properties
		s.list, s.added = string(list), addedProperties{root: root, embedded: root[embeddedProperty].Properties}
		delete(root, embeddedProperty)
		s.common, err = d.commonItems(r, "custom", document, format)
		return s, sizeOf(s.paths) + sizeOf(s.common), err
	})
}

// embeddedProperty is all that a template's schema declares. It shows what the builder adds to an embedded resource.
const embeddedProperty = "embedded"

func blankResource(l layout, names naming) *customresource.Definition {
	v := crdtypes.Version{
		Name: names.version, Subresources: &apiextensionsv1.CustomResourceSubresources{},
		Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
			Type: "object",
			Properties: map[string]apiextensionsv1.JSONSchemaProps{embeddedProperty: {
				Type: "object", XEmbeddedResource: true, Properties: map[string]apiextensionsv1.JSONSchemaProps{"kind": {Type: "string"}},
			}},
		}},
	}
	if l.status {
		v.Subresources.Status = &apiextensionsv1.CustomResourceSubresourceStatus{}
	}
	if l.scale {
		v.Subresources.Scale = &apiextensionsv1.CustomResourceSubresourceScale{}
	}
	resource := crdtypes.Spec{
		Group: names.group, Scope: apiextensionsv1.ClusterScoped, Versions: []crdtypes.Version{v},
		Names: descriptor.Names{Plural: names.plural, Kind: names.kind, ListKind: names.listKind},
	}
	if l.namespaced {
		resource.Scope = apiextensionsv1.NamespaceScoped
	}
	return &customresource.Definition{Spec: resource}
}

// fill returns the paths of a resource, and the schema of its list.
func (s *template) fill(names naming) (filled []item, list *spec.Schema, err error) {
	var plain, quoted []string
	spellings := names.spellings()
	for i, blank := range s.names.spellings() {
		plain = append(plain, blank, spellings[i])
		quoted = append(quoted, blank, strconv.Quote(spellings[i]))
	}
	inText, inYAML := strings.NewReplacer(plain...), strings.NewReplacer(quoted...)
	for _, path := range s.paths {
		path.name = inText.Replace(path.name)
		if s.format == JSON {
			path.encoded = []byte(inText.Replace(string(path.encoded)))
		} else if path.encoded, err = replaceInProtobuf(path.encoded, inText, inYAML); err != nil {
			return nil, nil, err
		}
		filled = append(filled, path)
	}
	list = &spec.Schema{}
	return filled, list, list.UnmarshalJSON([]byte(inText.Replace(s.list)))
}

// replaceInProtobuf rewrites the strings of a document. Its extensions are YAML, where a bare kind such as Null would be no string.
func replaceInProtobuf(encoded []byte, inText, inYAML *strings.Replacer) ([]byte, error) {
	var replace func(protoreflect.Value, *strings.Replacer) protoreflect.Value
	replace = func(value protoreflect.Value, replacer *strings.Replacer) protoreflect.Value {
		switch value := value.Interface().(type) {
		case string:
			return protoreflect.ValueOfString(replacer.Replace(value))
		case protoreflect.List:
			for i := range value.Len() {
				value.Set(i, replace(value.Get(i), replacer))
			}
		case protoreflect.Message:
			if _, isYAML := value.Interface().(*openapiv2.Any); isYAML {
				replacer = inYAML
			}
			for field, content := range value.Range {
				value.Set(field, replace(content, replacer))
			}
		}
		return value
	}
	document := &openapiv2.Document{}
	if err := proto.Unmarshal(encoded, document); err != nil {
		return nil, err
	}
	replace(protoreflect.ValueOfMessage(document.ProtoReflect()), inText)
	return proto.Marshal(document)
}

// spellings lists the ways in which the builder writes the names, each before those that it contains.
func (n naming) spellings() []string {
	all := []string{n.definition(n.kind), n.definition(n.listKind), endpoints.GetArticleForNoun(n.kind, " ") + n.kind}
	add := func(name, inID string) {
		all = append(all, name, endpointsopenapi.ToValidOperationID(inID, true), endpointsopenapi.ToValidOperationID(inID, false))
	}
	for _, name := range []string{n.version, n.plural, n.kind, n.listKind} {
		add(name, name)
	}
	if n.group != "" {
		add(n.group, strings.TrimSuffix(n.group, ".k8s.io"))
	}
	return all
}
