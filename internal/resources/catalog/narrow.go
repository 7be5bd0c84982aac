package catalog

import (
	"maps"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Narrow returns the entry with only some of its subresources and, unless verbs is nil, of its verbs.
func (e *Entry) Narrow(verbs []string, subresources ...string) *Entry {
	description, narrowed := *e.Description, false
	description.Versions = slices.Clone(e.Versions)
	for i := range description.Versions {
		v := &description.Versions[i]
		before := len(v.Verbs) + len(v.Subresources)
		if verbs != nil {
			v.Verbs = slices.DeleteFunc(slices.Clone(v.Verbs), func(verb string) bool { return !slices.Contains(verbs, verb) })
		}
		v.Subresources = slices.DeleteFunc(slices.Clone(v.Subresources),
			func(s descriptor.Subresource) bool { return !slices.Contains(subresources, s.Name) })
		narrowed = narrowed || len(v.Verbs)+len(v.Subresources) < before
	}
	if !narrowed {
		return e
	}
	description.Hash += "/" + strings.Join(verbs, ",") + "/" + strings.Join(subresources, ",")
	entry := *e
	entry.Description = &description
	entry.Load = func(r *kv.Reader) (descriptor.Implementation, error) {
		whole, err := e.Load(r)
		return narrowedAPI{whole, &description}, err
	}
	return &entry
}

// narrowedAPI serves and describes only what its description lists.
type narrowedAPI struct {
	descriptor.Implementation
	description *descriptor.Description
}

func (n narrowedAPI) Endpoint(version, subresource string) (*descriptor.Endpoint, error) {
	if !n.has(version, subresource) {
		return nil, nil
	}
	return n.Implementation.Endpoint(version, subresource)
}

func (n narrowedAPI) has(version, subresource string) bool {
	v := n.description.Version(version)
	return v != nil &&
		(subresource == "" || slices.ContainsFunc(v.Subresources, func(s descriptor.Subresource) bool { return s.Name == subresource }))
}

// judge says whether a path of an OpenAPI document is served, and whether it can be written.
func (n narrowedAPI) judge(version, path string) (served, writable bool) {
	_, subresource, _ := strings.Cut(path, "/{name}/")
	return n.has(version, subresource), subresource != "" || slices.Contains(n.description.Version(version).Verbs, "patch")
}

func (n narrowedAPI) OpenAPIV3(version string) (*spec3.OpenAPI, error) {
	document, err := n.Implementation.OpenAPIV3(version)
	if err != nil {
		return nil, err
	}
	for path, item := range document.Paths.Paths {
		if served, writable := n.judge(version, path); !served {
			delete(document.Paths.Paths, path)
		} else if !writable {
			item.Post, item.Put, item.Patch, item.Delete = nil, nil, nil, nil
		}
	}
	return document, nil
}

func (n narrowedAPI) OpenAPIV2(version string) (*spec.Swagger, error) {
	document, err := n.Implementation.OpenAPIV2(version)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(document.Paths.Paths, func(path string, _ spec.PathItem) bool {
		served, _ := n.judge(version, path)
		return !served
	})
	return document, nil
}

func (n narrowedAPI) Declaration() *apiextensionsv1.CustomResourceDefinition {
	crd := n.Implementation.Declaration().DeepCopy()
	for i := 0; crd != nil && i < len(crd.Spec.Versions); i++ {
		if v := &crd.Spec.Versions[i]; v.Subresources != nil && !n.has(v.Name, "scale") {
			v.Subresources.Scale = nil
		}
	}
	return crd
}
