package openapi

import (
	"errors"
	"path"
	"runtime"
	"runtime/debug"
	"slices"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/klog/v2"
	openapihandler "k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// V2 returns the one document of all the entries. It is joined from a part for
// each version of each resource, so a change to a workspace costs only the parts that are new.
func (d *Documents) V2(r *kv.Reader, request Request) ([]byte, error) {
	return d.document(r, "v2", request, func(r *kv.Reader) ([]byte, error) {
		items, err := d.allParts(r, request)
		if err != nil {
			return nil, err
		}
		items = distinct(items)
		if err := leaveKindsToResources(items, request.Format); err != nil {
			return nil, err
		}
		return request.Format.join(&d.info, items)
	})
}

// allParts builds on all cores, and keeps the order of the entries.
func (d *Documents) allParts(r *kv.Reader, request Request) ([]item, error) {
	parts := make([][]item, len(request.Entries))
	var size scale
	builders, failed := errgroup.WithContext(r.Context())
	builders.SetLimit(runtime.GOMAXPROCS(0))
	for i, entry := range request.Entries {
		builders.Go(func() (err error) {
			defer func() { // the filter chain guards only the request's own goroutine
				if cause := recover(); cause != nil {
					klog.ErrorS(nil, "Describing a resource panicked", "cause", cause, "stack", string(debug.Stack()))
					err = cannotDescribe(entry, errors.New("the server's log has the cause"))
				}
			}()
			for _, v := range entry.Versions {
				if err := failed.Err(); err != nil {
					return err
				}
				part, err := d.part(r, entry, v.Name, request.Format)
				if err != nil {
					return cannotDescribe(entry, err)
				}
				if err := size.add(r.Context(), ownBytes(part)); err != nil {
					return err
				}
				parts[i] = append(parts[i], part...)
			}
			return nil
		})
	}
	err := builders.Wait()
	return slices.Concat(parts...), err
}

// part returns the items that describe one version of a resource, with all that they refer to.
func (d *Documents) part(r *kv.Reader, entry *catalog.Entry, version string, format Format) ([]item, error) {
	return d.parts.Get(r, path.Join(string(format), version, entry.Hash), func(r *kv.Reader) ([]item, int, error) {
		implementation, err := entry.Load(r)
		if err != nil {
			return nil, 0, err
		}
		if crd := implementation.Declaration(); crd != nil {
			return d.customPart(r, crd, version, format)
		}
		document, err := implementation.OpenAPIV2(version)
		if err != nil {
			return nil, 0, err
		}
		own, err := encodePaths(format, document)
		if err != nil {
			return nil, 0, err
		}
		common, err := d.commonItems(r, "built-in", document, format)
		return append(own, common...), sizeOf(own) + len(common)*itemSize, err
	})
}

// commonItems returns a document's parameters and definitions, which must be
// those of Go types. Most parts have the same, so each is encoded once for its origin.
func (d *Documents) commonItems(r *kv.Reader, origin string, document *spec.Swagger, format Format) (items []item, err error) {
	add := func(in section, name string, encode func() (item, error)) error {
		found, err := d.common.Get(r, path.Join(origin, string(format), string(in), name), func(*kv.Reader) (item, int, error) {
			encoded, err := encode()
			encoded.common = true
			return encoded, len(encoded.encoded), err
		})
		items = append(items, found)
		return err
	}
	for name, parameter := range document.Parameters {
		if err := add(parameters, name, func() (item, error) { return format.encode(parameters, name, parameter) }); err != nil {
			return nil, err
		}
	}
	for name, schema := range document.Definitions {
		if err := add(definitions, name, func() (item, error) { return encodeGoType(format, name, &schema) }); err != nil {
			return nil, err
		}
	}
	return items, nil
}

func encodeGoType(format Format, name string, schema *spec.Schema) (item, error) {
	schema = openapihandler.PruneDefaultsSchema(schema)
	definition, err := format.encode(definitions, name, schema)
	if err == nil {
		err = schema.Extensions.GetObject(endpoints.RouteMetaGVK, &definition.kinds)
	}
	if len(definition.kinds) > 0 {
		definition.goType = schema
	}
	return definition, err
}

// leaveKindsToResources has each kind claimed once, as clients demand. A custom
// kind can be named like one that no resource has, such as Scale or DeleteOptions.
func leaveKindsToResources(items []item, format Format) error {
	custom := map[metav1.GroupVersionKind]bool{}
	for _, definition := range items {
		for _, kind := range definition.kinds {
			custom[kind] = custom[kind] || definition.goType == nil
		}
	}
	isCustom := func(kind metav1.GroupVersionKind) bool { return custom[kind] }
	for i, definition := range items {
		if definition.goType == nil || !slices.ContainsFunc(definition.kinds, isCustom) {
			continue
		}
		left := slices.DeleteFunc(slices.Clone(definition.kinds), isCustom)
		var err error
		if items[i], err = format.encode(definitions, definition.name,
			withExtension(*definition.goType, endpoints.RouteMetaGVK, left)); err != nil {
			return err
		}
	}
	return nil
}

// ownBytes leaves out the items that most parts repeat.
func ownBytes(part []item) (bytes int) {
	for _, one := range part {
		bytes += itemSize
		if !one.common {
			bytes += len(one.encoded)
		}
	}
	return bytes
}
