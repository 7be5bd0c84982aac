package customresource

import (
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

func (c *compiled) OpenAPIV3(version string) (*spec3.OpenAPI, error) {
	document, err := builder.BuildOpenAPIV3(c.upstream(), version, builder.Options{IncludeSelectableFields: true})
	if err != nil || c.Spec.Group != "" {
		return document, err
	}
	document.Paths.Paths = inCoreGroup(document.Paths.Paths)
	return document, nil
}

// OpenAPIV2 returns the upstream builder's document for one version.
func (d *Definition) OpenAPIV2(version string) (*spec.Swagger, error) {
	document, err := builder.BuildOpenAPIV2(d.upstream(), version, builder.Options{V2: true, IncludeSelectableFields: true})
	if err != nil || d.Spec.Group != "" {
		return document, err
	}
	document.Paths.Paths = inCoreGroup(document.Paths.Paths)
	return document, nil
}

func (c *compiled) Declaration() *apiextensionsv1.CustomResourceDefinition { return c.upstream() }

// inCoreGroup corrects the builder, which does not expect the group whose URLs start differently.
func inCoreGroup[Item any](paths map[string]Item) map[string]Item {
	moved := map[string]Item{}
	for path, item := range paths {
		moved["/api/"+strings.TrimLeft(strings.TrimPrefix(path, "/apis"), "/")] = item
	}
	return moved
}
