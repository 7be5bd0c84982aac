package apiexport

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/versions"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// extraDomain starts the annotations that an export passes on to its bindings.
const extraDomain = "extra.apis.kcp.io/"

// The exports of the root workspace, on which the tree itself stands.
const (
	TenancyExport  = "tenancy.kcp.io"
	TopologyExport = "topology.kcp.io"
	ShardsExport   = "shards.core.kcp.io"
)

// IsRootExport reports whether an export is one of those.
func IsRootExport(id logicalcluster.ID, name string) bool {
	return id == logicalcluster.Root && (name == TenancyExport || name == TopologyExport || name == ShardsExport)
}

// IsRootResource reports whether a resource is one of the kcp.io kinds that the root exports.
func IsRootResource(entry *catalog.Entry) bool {
	return entry.Provider == logicalcluster.Root && strings.HasSuffix(entry.Group, ".kcp.io")
}

func (s *Kinds) installExports() {
	s.publishing = s.deps.Jobs.Register("export", s.publish)
	kinds.SetStorageHooks(s.deps.Registry, s.Exports, object.Hooks[apis.APIExport]{OnWrite: s.onExportWrite, OnDelete: s.onExportDelete})
	kinds.SetAdmissionHooks(s.deps.Registry, s.Exports, admissionchain.Hooks[apis.APIExport]{
		Version: apis.SchemeGroupVersion.Version, HasPath: true, Writable: []string{extraDomain},
		Validate: admissionchain.All(s.admitExport, s.admitStorage, s.admitNewRequests),
		Mutate: func(r *admissionchain.Request[apis.APIExport]) error {
			if r.Old != nil && r.New.Spec.Identity == nil {
				r.New.Spec.Identity = r.Old.Spec.Identity
			}
			return nil
		},
	})
}

// Export returns an export, or nil. It is shared: do not modify it.
func (s *Source) Export(r *kv.Reader, id logicalcluster.ID, name string) (*apis.APIExport, error) {
	return s.exports.Get(r, s.Exports.Key(id, "", name))
}

func (s *Kinds) admitExport(r *admissionchain.Request[apis.APIExport]) error {
	if r.New == nil {
		return nil
	}
	if r.Old != nil && IsRootExport(r.Cluster, r.Old.Name) && !equality.Semantic.DeepEqual(r.New.Spec.Resources, r.Old.Spec.Resources) {
		return r.Forbid("every workspace depends on this export: only the server changes its resources")
	}
	var errs field.ErrorList
	if r.Old != nil && r.New.Status.IdentityHash != r.Old.Status.IdentityHash {
		errs = append(errs, field.Forbidden(field.NewPath("status", "identityHash"), "is set once, by the server"))
	}
	errs = slices.Concat(errs, checkResources(r.New.Spec.Resources), s.checkRequests(r.New.Spec.PermissionClaims), checkRoles(&r.New.Spec))
	if len(errs) > 0 {
		return r.Forbid("%w", errs.ToAggregate())
	}
	if r.Old != nil && equality.Semantic.DeepEqual(r.New.Spec.Resources, r.Old.Spec.Resources) {
		return nil
	}
	return s.admitResources(r)
}

// checkResources repeats what the schema demands, which a write in v1alpha1 has not been held to.
func checkResources(resources []apis.ResourceSchema) (errs field.ErrorList) {
	seen := map[string]bool{}
	for i, resource := range resources {
		at, name := field.NewPath("spec", "resources").Index(i), customresource.DefinitionName(resource.Group, resource.Name)
		switch {
		case resource.Name == "":
			errs = append(errs, field.Invalid(at.Child("schema"), resource.Schema,
				"must be <prefix>.<plural>.<group>, for a resource that has a name"))
		case !strings.HasSuffix(resource.Schema, "."+name):
			errs = append(errs, field.Invalid(at.Child("schema"), resource.Schema, "must end in ."+name))
		case seen[name]:
			errs = append(errs, field.Duplicate(at, name))
		}
		seen[name] = true
		errs = append(errs, checkStorage(resource.Storage, at.Child("storage"))...)
	}
	return errs
}

func lists(export *apis.APIExport, schema string) bool {
	return slices.ContainsFunc(export.Spec.Resources, func(resource apis.ResourceSchema) bool { return resource.Schema == schema })
}

func (s *Kinds) onExportWrite(tx *kv.Tx, id logicalcluster.ID, old, next *apis.APIExport) error {
	if err := s.SettleIdentity(tx, id, identifiedBy(next)); err != nil {
		return err
	}
	if err := s.reportVirtual(&tx.Reader, id, next); err != nil {
		return err
	}
	if old == nil || old.Status.IdentityHash != next.Status.IdentityHash || !equality.Semantic.DeepEqual(old.Spec, next.Spec) ||
		!maps.Equal(publishedAnnotations(old), publishedAnnotations(next)) {
		s.publishing.AddAndRun(tx, string(id), next.Name)
	}
	return nil
}

// publishedAnnotations are those that the published form depends on.
func publishedAnnotations(export *apis.APIExport) map[string]string {
	published := maps.Clone(export.Annotations)
	maps.DeleteFunc(published, func(key, _ string) bool {
		return !strings.HasPrefix(key, extraDomain) && key != apis.AllowDataLossAnnotation && key != versions.SelectorsAnnotation
	})
	return published
}

func extraAnnotations(annotations map[string]string) map[string]string {
	extra := maps.Clone(annotations)
	maps.DeleteFunc(extra, func(key, _ string) bool { return !strings.HasPrefix(key, extraDomain) })
	return extra
}

func (s *Kinds) onExportDelete(tx *kv.Tx, id logicalcluster.ID, export *apis.APIExport) error {
	tx.Delete(s.publishing.Key(string(id), export.Name))
	if export.Status.IdentityHash == "" {
		return nil
	}
	return s.withdraw(tx, exportRef{export.Status.IdentityHash, id, export.Name})
}

// Republish observes schemas, conversions and Secrets, and has the exports that use them published again.
func (s *Kinds) Republish(tx *kv.Tx, change object.Change) error {
	isSecret := change.Resource == s.core.Secrets.Resource
	exports, err := s.allExports.Get(&tx.Reader, s.Exports.Resource.In(change.Cluster, ""))
	for _, export := range exports {
		uses := lists(export, change.Name)
		if isSecret {
			uses = s.secretOf(change.Cluster, export) == change.Ref
		}
		switch {
		case uses && change.New != nil:
			s.publishing.AddAndRun(tx, string(change.Cluster), export.Name)
		case uses:
			s.publishing.Add(tx, string(change.Cluster), export.Name)
		}
	}
	return err
}
