package publish

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
)

// API is a kind of the service cluster, as consumers are to get it.
type API struct {
	// Exported is the schema's storage version, and Source the version that it was made from.
	Source, Exported Endpoint
	// BuiltIn says that the kind is not from a CRD.
	BuiltIn bool
	Schema  *apisv1alpha1.APIResourceSchema
	// Fields describes the version of Source.
	Fields *apiextensionsv1.JSONSchemaProps
	// Notes say what was left out, and why.
	Notes []string

	// sources has the source of each of the schema's versions.
	sources map[string]Endpoint
}

// A copy of one of these kinds would give its tenant power over the cluster.
var (
	forbiddenGroups = []string{
		"admissionregistration.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io", "authentication.k8s.io", "certificates.k8s.io",
		"flowcontrol.apiserver.k8s.io", "rbac.authorization.k8s.io", v1alpha1.Domain,
	}
	forbiddenCoreKinds = []string{"Namespace", "Node", "PersistentVolume", "Secret", "ServiceAccount"}
)

// Describe reads a kind from the cluster, and projects it. What the provider must mend is a Problem.
func (c *Cluster) Describe(ctx context.Context, spec *v1alpha1.PublishedResourceSpec) (*API, error) {
	kind := schema.GroupKind{Group: spec.Resource.APIGroup, Kind: spec.Resource.Kind}
	if slices.Contains(forbiddenGroups, kind.Group) || (kind.Group == "" && slices.Contains(forbiddenCoreKinds, kind.Kind)) {
		return nil, fault.Problemf(KindNotAllowed,
			"%s cannot be published, since a tenant could take over the cluster by having a copy made", kind)
	}
	if kind.Group != "" && len(validation.IsDNS1123Subdomain(kind.Group)) > 0 {
		return nil, fault.Problemf(KindNotFound,
			"resource.apiGroup %q is no API group: give it without a version, as in apps", kind.Group)
	}
	versions, err := c.discoverKind(ctx, kind)
	if err != nil {
		return nil, err
	}
	crd, err := c.readCRD(ctx, &versions[0])
	builtIn := crd == nil
	if err == nil && builtIn {
		crd, err = c.readBuiltIn(ctx, versions)
	}
	if err != nil {
		return nil, err
	}
	return project(crd, builtIn, spec)
}

// readCRD returns nil if the resource has none.
func (c *Cluster) readCRD(ctx context.Context, resource *discovered) (*crdtypes.CustomResourceDefinition, error) {
	if !strings.Contains(resource.Group, ".") {
		return nil, nil
	}
	name := resource.Name + "." + resource.Group
	crd, err := get[crdtypes.CustomResourceDefinition](ctx, c.rest,
		pathOf(apiextensionsv1.SchemeGroupVersion), "customresourcedefinitions", name)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot read the CRD %s: %w", name, err)
	}
	return crd, nil
}

// readBuiltIn returns the CRD that would stand for a built-in kind. Its preferred version is the storage version.
func (c *Cluster) readBuiltIn(ctx context.Context, versions []discovered) (*crdtypes.CustomResourceDefinition, error) {
	preferred := &versions[0]
	if !sets.New(preferred.Verbs...).HasAll("create", "delete", "list", "patch", "watch") {
		return nil, fault.Problemf(KindNotAllowed,
			"%s cannot be published, since the cluster cannot keep copies of it: its only verbs are %s", preferred.Kind, preferred.Verbs)
	}
	crd := &crdtypes.CustomResourceDefinition{Spec: crdtypes.Spec{
		Group: preferred.Group, Scope: apiextensionsv1.ClusterScoped,
		Names: apiextensionsv1.CustomResourceDefinitionNames{
			Kind: preferred.Kind, ListKind: preferred.Kind + "List",
			Plural: preferred.Name, Singular: cmp.Or(preferred.SingularName, strings.ToLower(preferred.Kind)),
			ShortNames: preferred.ShortNames, Categories: preferred.Categories,
		},
	}}
	if preferred.Namespaced {
		crd.Spec.Scope = apiextensionsv1.NamespaceScoped
	}
	for i, version := range versions {
		kind := schema.GroupVersionKind{Group: version.Group, Version: version.Version, Kind: version.Kind}
		document, err := get[openAPIDocument](ctx, c.rest, "/openapi/v3", pathOf(kind.GroupVersion()))
		if err != nil {
			return nil, fmt.Errorf("cannot read the OpenAPI document of %s: %w", kind.GroupVersion(), err)
		}
		if document.hasCRD(kind) {
			return nil, fault.Problemf(KindNotFound, "the CRD of %s has been deleted", kind.GroupKind())
		}
		fields, err := document.structural(kind)
		if err != nil {
			return nil, err
		}
		crd.Spec.Versions = append(crd.Spec.Versions, crdtypes.Version{
			Name: version.Version, Served: true, Storage: i == 0,
			Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: fields}, Subresources: version.subresources(),
		})
	}
	return crd, nil
}

func (d *discovered) subresources() *apiextensionsv1.CustomResourceSubresources {
	subresources := &apiextensionsv1.CustomResourceSubresources{}
	if d.hasStatus {
		subresources.Status = &apiextensionsv1.CustomResourceSubresourceStatus{}
	}
	if d.hasScale {
		subresources.Scale = &apiextensionsv1.CustomResourceSubresourceScale{
			SpecReplicasPath: ".spec.replicas", StatusReplicasPath: ".status.replicas",
		}
	}
	return subresources
}
