package publish

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/authoring"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
)

// workspaceGroups have kinds that a workspace serves itself.
var workspaceGroups = append([]string{
	"", "apis.kcp.io", "authorization.k8s.io", "coordination.k8s.io", "core.kcp.io", "events.k8s.io",
	"scheduling.kcp.io", "tenancy.kcp.io", "topology.kcp.io", "workload.kcp.io",
}, forbiddenGroups...)

// project decides what consumers get of a kind. It does not modify its arguments.
func project(source *crdtypes.CustomResourceDefinition, builtIn bool, spec *v1alpha1.PublishedResourceSpec) (*API, error) {
	crd := &crdtypes.CustomResourceDefinition{Spec: source.Spec}
	crd.Annotations = authoring.Carried(source.Annotations)
	api := &API{BuiltIn: builtIn, sources: map[string]Endpoint{}}
	var err error
	if api.Notes, err = selectVersions(&crd.Spec, builtIn, spec); err != nil {
		return nil, err
	}
	renamed, err := versionNames(source.Spec.Versions, crd.Spec.Versions, &spec.Projection)
	if err != nil {
		return nil, err
	}
	rename(crd, &spec.Projection)
	for i := range crd.Spec.Versions {
		version := &crd.Spec.Versions[i]
		from := endpointOf(&source.Spec, version)
		version.Name = cmp.Or(renamed[version.Name], version.Name)
		api.sources[version.Name] = from
		if version.Storage {
			api.Source, api.Exported, api.Fields = from, endpointOf(&crd.Spec, version), version.Schema.OpenAPIV3Schema
		}
	}
	if err := checkNames(crd); err != nil {
		return nil, err
	}
	api.Schema, err = authoring.SchemaOf(crd)
	return api, err
}

func endpointOf(spec *crdtypes.Spec, version *crdtypes.Version) Endpoint {
	return Endpoint{
		Resource: schema.GroupVersionResource{Group: spec.Group, Version: version.Name, Resource: spec.Names.Plural},
		Kind:     spec.Names.Kind, Namespaced: spec.Scope == apiextensionsv1.NamespaceScoped,
		HasStatus: version.Subresources != nil && version.Subresources.Status != nil,
	}
}

// versionNames maps the source's names to new ones.
func versionNames(all, published []crdtypes.Version, projection *v1alpha1.Projection) (map[string]string, error) {
	switch {
	case projection.Version == "":
	case len(projection.Versions) > 0:
		return nil, fault.Problemf(InvalidProjection, "projection has both version and versions: keep one")
	case len(published) > 1:
		return nil, fault.Problemf(InvalidProjection,
			"projection.version renames one version, but %s are published: use projection.versions, or choose one in resource.versions",
			namesOf(published))
	default:
		return map[string]string{published[0].Name: projection.Version}, nil
	}
	for _, name := range slices.Sorted(maps.Keys(projection.Versions)) {
		if indexOfVersion(all, name) < 0 {
			return nil, fault.Problemf(InvalidProjection, "projection.versions renames %q, but the kind has only %s", name, namesOf(all))
		}
	}
	return projection.Versions, nil
}

func rename(crd *crdtypes.CustomResourceDefinition, projection *v1alpha1.Projection) {
	spec, names := &crd.Spec, &crd.Spec.Names
	spec.Group = cmp.Or(projection.Group, spec.Group)
	spec.Scope = cmp.Or(apiextensionsv1.ResourceScope(projection.Scope), spec.Scope)
	if kind := projection.Kind; kind != "" {
		names.Kind, names.ListKind, names.Singular, names.Plural = kind, kind+"List", strings.ToLower(kind), strings.ToLower(kind)+"s"
	}
	names.Plural = cmp.Or(projection.Plural, names.Plural)
	if projection.ShortNames != nil {
		names.ShortNames = projection.ShortNames
	}
	if projection.Categories != nil {
		names.Categories = projection.Categories
	}
	crd.Name = customresource.DefinitionName(spec.Group, names.Plural)
	if apihelpers.IsProtectedCommunityGroup(spec.Group) && crd.Annotations[apiextensionsv1.KubeAPIApprovedAnnotation] == "" {
		metav1.SetMetaDataAnnotation(&crd.ObjectMeta, apiextensionsv1.KubeAPIApprovedAnnotation, "unapproved, published from a cluster")
	}
}

// checkNames validates only what a projection changes. The cluster has validated the fields, which is costly.
func checkNames(crd *crdtypes.CustomResourceDefinition) error {
	if slices.Contains(workspaceGroups, crd.Spec.Group) {
		return fault.Problemf(InvalidProjection, "the API group %q is a workspace's own: set projection.group to one of yours",
			cmp.Or(crd.Spec.Group, "core"))
	}
	outline := *crd
	outline.Spec.Versions, outline.Status.StoredVersions = nil, []string{crd.Spec.StorageVersion()}
	for _, version := range crd.Spec.Versions {
		if indexOfVersion(outline.Spec.Versions, version.Name) >= 0 {
			return fault.Problemf(InvalidProjection, "two versions would be named %s: correct projection.versions", version.Name)
		}
		outline.Spec.Versions = append(outline.Spec.Versions,
			crdtypes.Version{Name: version.Name, Served: true, Storage: version.Storage, Schema: anyFields()})
	}
	problems := authoring.Unshareable(&outline)
	if len(problems) == 0 {
		problems = customresource.ValidateUpstream(context.Background(), &outline, nil)
	}
	if len(problems) > 0 {
		return fault.Problemf(InvalidProjection, "the schema %s would be invalid (%v): correct the projection",
			crd.Name, problems[0])
	}
	return nil
}
