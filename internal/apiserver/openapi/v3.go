package openapi

import (
	"encoding/json"
	"maps"
	"path"
	"slices"

	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// ByDocument sorts entries by the names of their v3 documents, such as "apis/example.io/v1". Those of discovery have no entries.
func ByDocument(entries []*catalog.Entry) map[string][]*catalog.Entry {
	sorted := map[string][]*catalog.Entry{"api": nil, "apis": nil, "version": nil}
	for _, entry := range entries {
		for _, v := range entry.Versions {
			name := path.Join("apis", entry.Group, v.Name)
			if entry.Group == "" {
				name = path.Join("api", v.Name)
			}
			sorted[name], sorted[path.Dir(name)] = append(sorted[name], entry), nil
		}
	}
	return sorted
}

// V3Index returns the list of the v3 documents, which exists only as JSON. url says where each is served.
func (d *Documents) V3Index(r *kv.Reader, request Request, url func(name string, entries []*catalog.Entry) string) ([]byte, error) {
	return d.document(r, "v3", request, func(*kv.Reader) ([]byte, error) {
		index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
		for name, entries := range ByDocument(request.Entries) {
			index.Paths[name] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: url(name, entries)}
		}
		return json.Marshal(index)
	})
}

// V3 returns one of the documents that ByDocument names, given its entries.
func (d *Documents) V3(r *kv.Reader, name string, request Request) ([]byte, error) {
	return d.document(r, "v3/"+name, request, func(r *kv.Reader) ([]byte, error) {
		merged, size := d.newV3(), &scale{}
		if len(request.Entries) == 0 {
			describeDiscovery(merged, name)
		}
		// Resources repeat the schemas that all share, such as ObjectMeta, and the first one's stand.
		for _, entry := range slices.Backward(request.Entries) {
			implementation, err := entry.Load(r)
			if err != nil {
				return nil, cannotDescribe(entry, err)
			}
			part, err := implementation.OpenAPIV3(path.Base(name))
			if err != nil {
				return nil, cannotDescribe(entry, err)
			}
			if crd := implementation.Declaration(); crd != nil {
				// The document is held as Go values, which take several times the size of a schema.
				const pathsBytes, perByte = 32 << 10, 4
				if err := size.add(r.Context(), perByte*crd.Size()+pathsBytes); err != nil {
					return nil, err
				}
			}
			maps.Copy(merged.Paths.Paths, part.Paths.Paths)
			maps.Copy(merged.Components.Schemas, part.Components.Schemas)
		}
		if request.Format == JSON {
			return json.Marshal(merged)
		}
		if encoded, err := v3Protobuf(merged); err == nil {
			return encoded, nil
		}
		d.replaceUnencodable(merged.Components.Schemas)
		return v3Protobuf(merged)
	})
}

func (d *Documents) newV3() *spec3.OpenAPI {
	return &spec3.OpenAPI{
		Version: "3.0.0", Info: &d.info,
		Paths: &spec3.Paths{Paths: map[string]*spec3.Path{}}, Components: &spec3.Components{Schemas: map[string]*spec.Schema{}},
	}
}

func v3Protobuf(document *spec3.OpenAPI) ([]byte, error) {
	text, err := json.Marshal(document)
	if err != nil {
		return nil, err
	}
	return handler3.ToV3ProtoBinary(escapeForYAML(text))
}

// replaceUnencodable finds the schemas that have no form in protobuf, by trying each alone.
func (d *Documents) replaceUnencodable(schemas map[string]*spec.Schema) {
	for name, schema := range schemas {
		alone := d.newV3()
		alone.Components.Schemas[name] = schema
		if _, err := v3Protobuf(alone); err != nil {
			schemas[name] = opaque(name, schema, err)
		}
	}
}
