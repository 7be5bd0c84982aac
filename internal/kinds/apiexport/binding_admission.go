package apiexport

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/klog/v2"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// completeBinding notes in the label where the reference led, so that the
// permission check and the transaction both hold for that very workspace.
func (s *Kinds) completeBinding(r *admissionchain.Request[apis.APIBinding]) error {
	if r.Old != nil && r.New.Spec.Reference != r.Old.Spec.Reference {
		// The schema says so too, but only of an object that has no other fault.
		return apierrors.NewInvalid(r.GetKind().GroupKind(), r.GetName(), field.ErrorList{
			field.Invalid(field.NewPath("spec", "reference"), field.OmitValueType{}, "APIExport reference must not be changed"),
		})
	}
	if r.Old != nil {
		return nil
	}
	object.AddFinalizer(r.New, bindingFinalizer)
	delete(r.New.Labels, exportLabel)
	reference := r.New.Spec.Reference.Export
	provider, err := s.deps.Clusters.Find(r.Reader, r.Cluster, reference.Path)
	if provider != nil {
		object.Label(r.New, exportLabel, exportDigest(provider.ID, reference.Name))
	}
	return err
}

func (s *Kinds) admitBinding(r *admissionchain.Request[apis.APIBinding]) error {
	if r.New == nil {
		return nil
	}
	if errs := checkAnswers(r.New.Spec.PermissionClaims); len(errs) > 0 {
		return r.Forbid("%w", errs.ToAggregate())
	}
	if err := s.limitClaimants(r); err != nil {
		return err
	}
	if r.Old != nil {
		return nil
	}
	reference := r.New.Spec.Reference.Export
	provider, err := s.AdmitReference(r.Reader, r.Attributes, reference)
	if err == nil && r.New.Labels[exportLabel] != exportDigest(provider, reference.Name) {
		return MovedError(s.Bindings.Resource.GroupResource(), r.New.Name)
	}
	return err
}

// AdmitReference returns the workspace of the export that a new object refers to, if the caller may bind it.
func (s *Kinds) AdmitReference(r *kv.Reader, a admission.Attributes, reference apis.ExportReference) (logicalcluster.ID, error) {
	here := logicalcluster.From(r.Context())
	if here.IsSystem() {
		return "", admission.NewForbidden(a, fmt.Errorf("%s holds only built-in kinds", here))
	}
	provider, allowed, err := s.MayBind(r, a.GetUserInfo(), here, reference)
	if err != nil {
		return "", err
	}
	refusal := fmt.Errorf("unable to create %s: no permission to bind to export %s:%s",
		a.GetKind().Kind, cmp.Or(reference.Path, string(here)), reference.Name)
	if !allowed {
		return "", admission.NewForbidden(a, refusal)
	}
	if reference.Path == "" || reference.Path == string(logicalcluster.Root) {
		return provider, nil // such an object may wait for its export
	}
	export, err := s.Export(r, provider, reference.Name)
	if err == nil && export == nil {
		noteRefusal(r.Context(), reference, "the workspace has no such export")
		return "", admission.NewForbidden(a, fmt.Errorf("%w: that workspace has no such export", refusal))
	}
	return provider, err
}

// MayBind checks the verb bind. A missing workspace is refused like a forbidden one; the cause goes to the log and the audit event.
func (s *Kinds) MayBind(
	r *kv.Reader, who user.Info, here logicalcluster.ID, reference apis.ExportReference,
) (provider logicalcluster.ID, allowed bool, err error) {
	info, err := s.deps.Clusters.Find(r, here, reference.Path)
	if err != nil {
		return "", false, err
	}
	if info == nil {
		noteRefusal(r.Context(), reference, "the workspace does not exist")
		return "", false, nil
	}
	allowed, err = s.deps.Granted(r.Context(), info.ID, authorizer.AttributesRecord{
		User: who, Verb: "bind", ResourceRequest: true, Name: reference.Name,
		APIGroup: apis.SchemeGroupVersion.Group, APIVersion: apis.SchemeGroupVersion.Version, Resource: s.Exports.Resource.Name,
	})
	if errors.Is(err, kv.ErrUnavailable) {
		return "", false, err
	} else if err != nil {
		// The cause may name the provider's roles.
		noteRefusal(r.Context(), reference, err.Error())
		return "", false, apierrors.NewServiceUnavailable("the permission to bind could not be checked; the server's log has the cause")
	}
	if !allowed {
		noteRefusal(r.Context(), reference, "no role in its workspace grants the verb bind")
	}
	return info.ID, allowed, nil
}

func noteRefusal(ctx context.Context, reference apis.ExportReference, cause string) {
	audit.AddAuditAnnotation(ctx, "apis.kcp.io/bind-refusal", cause)
	klog.InfoS("Refused to bind an export", "cluster", logicalcluster.From(ctx), "path",
		reference.Path, "export", reference.Name, "cause", cause)
}

// MovedError says that a reference no longer leads to the workspace for which it was admitted.
func MovedError(resource schema.GroupResource, name string) error {
	return apierrors.NewConflict(resource, name, errors.New("the export's workspace has just been replaced: try again"))
}
