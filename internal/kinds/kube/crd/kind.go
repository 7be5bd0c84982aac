package crd

import (
	"context"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	"k8s.io/apiextensions-apiserver/pkg/registry/customresourcedefinition"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/coppice-dev/coppice/internal/base/egress"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/resources/migration"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

type definition = crdtypes.CustomResourceDefinition

// Deps are what the package is given.
type Deps struct {
	Registry   *kinds.Registry
	Objects    *object.Store
	Jobs       *jobs.Queue
	Clusters   *directory.Directory
	Catalog    *catalog.Catalog
	Migrations *migration.Migrator
}

type definitions struct {
	deps Deps
	*Source

	emptying, migrating jobs.Kind
}

// Install serves the kind.
func Install(deps Deps, source *Source) error {
	d := &definitions{deps: deps, Source: source}
	d.emptying = deps.Jobs.Register("crd", d.empty)
	d.installMigration()
	kinds.SetStorageHooks(deps.Registry, d.table, object.Hooks[definition]{
		GracefulDelete: true, OnTerminate: d.onTerminate, OnWrite: d.onWrite, OnDelete: d.onDelete,
	})
	kinds.SetAdmissionHooks(deps.Registry, d.table, admissionchain.Hooks[definition]{
		Mutate: admissionchain.MarkTrustedWebhooks(func(crd *definition) (*apiextensionsv1.CustomResourceConversion, []string) {
			return crd.Spec.Conversion, crd.Spec.WebhookURLs()
		}),
		Validate: d.admit,
		Writable: []string{egress.TrustAnnotation},
	})

	return kinds.Serve(deps.Registry, catalog.Containers, builtin.Kind[definition]{
		GroupVersion: apiextensionsv1.SchemeGroupVersion,
		Names: descriptor.Names{
			Plural: "customresourcedefinitions", Singular: "customresourcedefinition",
			ShortNames: []string{"crd", "crds"}, Categories: []string{"api-extensions"},
		},
		List:    &crdtypes.CustomResourceDefinitionList{},
		Store:   d.table,
		Default: (*definition).Default,
		Behaviour: builtin.Behaviour[definition]{
			Prepare: prepare, Validate: newValidator().validate, Warnings: warnings, Resets: []string{"status"},
		},
		Columns: columns,
		Cells:   cells,

		PreviewTerminate:       holdForCleanup,
		RequireResourceVersion: true,
		Subresources: map[string]builtin.Subresource[definition]{
			"status": {
				Behaviour: builtin.Behaviour[definition]{
					Prepare: prepareStatus, Validate: validateStatus, Resets: []string{"metadata", "spec"},
				},
			},
		},
	})
}

func resourceOf(crd *definition) schema.GroupResource {
	return schema.GroupResource{Group: crd.Spec.Group, Resource: crd.Spec.Names.Plural}
}

func prepare(_ context.Context, next, old *definition) {
	if old == nil {
		next.Status, next.Generation = apiextensionsv1.CustomResourceDefinitionStatus{}, 1
	} else {
		next.Status = *old.Status.DeepCopy()
		if !equality.Semantic.DeepEqual(next.Spec, old.Spec) {
			next.Generation = old.Generation + 1
		}
	}
	if version := next.Spec.StorageVersion(); version != "" && !slices.Contains(next.Status.StoredVersions, version) {
		next.Status.StoredVersions = append(next.Status.StoredVersions, version)
	}
}

// warnings are the upstream ones, such as for a format that nothing checks. They follow validation, which has converted both already.
func warnings(ctx context.Context, next, old *definition) []string {
	strategy := customresourcedefinition.NewStrategy(nil)
	is, err := next.Internal()
	if err != nil {
		return []string{err.Error()}
	}
	if old == nil {
		return strategy.WarningsOnCreate(ctx, is)
	}
	was, err := old.Internal()
	if err != nil {
		return []string{err.Error()}
	}
	return strategy.WarningsOnUpdate(ctx, is, was)
}

// prepareStatus also keeps the accepted names, which the catalog relies on being free of conflicts.
func prepareStatus(_ context.Context, next, old *definition) {
	next.Spec, next.Status.AcceptedNames = old.Spec, old.Status.AcceptedNames
	metav1.ResetObjectMetaForStatus(next, old)
}

func validateStatus(_ context.Context, next, _ *definition) field.ErrorList {
	internal, err := next.Internal()
	if err != nil {
		return field.ErrorList{field.InternalError(field.NewPath("status"), err)}
	}
	return validation.ValidateCustomResourceDefinitionStoredVersions(internal.Status.StoredVersions,
		internal.Spec.Versions, field.NewPath("status", "storedVersions"))
}

// reservedDomain, with its subdomains, is closed to the groups and annotations of CRDs.
const reservedDomain = "apis.kcp.io"

func inReservedDomain(domain string) bool {
	return domain == reservedDomain || strings.HasSuffix(domain, "."+reservedDomain)
}

func (d *definitions) admit(r *admissionchain.Request[definition]) error {
	if r.New == nil {
		return nil
	}
	if inReservedDomain(r.New.Spec.Group) {
		return r.Forbid("%s is a reserved group", r.New.Spec.Group)
	}
	for key := range r.New.Annotations {
		if domain, _, _ := strings.Cut(key, "/"); inReservedDomain(domain) {
			return r.Forbid("%s is a reserved annotation", key)
		}
	}
	if r.Old != nil {
		return d.checkStoredVersions(r)
	}
	return d.refuseTakenName(r.Reader, r.Cluster, r.New)
}
