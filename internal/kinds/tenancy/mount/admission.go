package mount

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/utils/ptr"

	mountsv1alpha1 "github.com/coppice-dev/coppice/apis/mounts/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
)

// requireRight asks the root workspace, since a tenant can grant itself anything in its own.
func (m *Mounts) requireRight(ctx context.Context, a admission.Attributes) error {
	allowed, err := m.deps.Granted(ctx, logicalcluster.Root, authorizer.AttributesRecord{
		User: a.GetUserInfo(), Verb: "mount", ResourceRequest: true, APIGroup: Resource.Group, Resource: Resource.Name,
	})
	if err != nil || allowed {
		return err
	}
	return admission.NewForbidden(a,
		fmt.Errorf("making a mount takes the verb mount on %s in the root workspace, which the role system:coppice:mounter has", Resource))
}

// AdmitWorkspace checks all that concerns a Workspace's spec.mount.
func (m *Mounts) AdmitWorkspace(r *admissionchain.Request[tenancy.Workspace]) error {
	switch {
	case r.New == nil:
		return nil
	case r.Old != nil && !ptr.Equal(r.Old.Spec.Mount, r.New.Spec.Mount):
		return workspace.Invalid(r, field.Invalid(field.NewPath("spec", "mount"), field.OmitValueType{}, "mount is immutable"))
	case r.New.Spec.Mount == nil:
		return nil
	case r.New.Spec.Type != nil:
		return r.Forbid("spec.type cannot be set for mounted workspaces")
	case r.New.Spec.Location != nil || r.New.Spec.Cluster != "":
		return r.Forbid("spec.location and spec.cluster cannot be set for mounted workspaces")
	case r.Old != nil:
		return nil
	}
	version := r.New.Spec.Mount.Ref.APIVersion
	if _, err := schema.ParseGroupVersion(version); err != nil {
		return workspace.Invalid(r, field.Invalid(field.NewPath("spec", "mount", "ref", "apiVersion"), version,
			"must be <group>/<version>"))
	}
	return m.requireRight(r.Context(), r.Attributes)
}

func (m *Mounts) admitClusterMount(r *admissionchain.Request[mountsv1alpha1.ClusterMount]) error {
	if r.New == nil || (r.Old != nil && equality.Semantic.DeepEqual(r.Old.Spec, r.New.Spec)) {
		return nil
	}
	if _, err := parseURL(r.New.Spec.URL); err != nil {
		return workspace.Invalid(r, field.Invalid(field.NewPath("spec", "url"), field.OmitValueType{}, err.Error()))
	}
	if _, err := parseAuthorities(r.New.Spec.CABundle); err != nil {
		return workspace.Invalid(r, field.Invalid(field.NewPath("spec", "caBundle"), field.OmitValueType{}, err.Error()))
	}
	return m.requireRight(r.Context(), r.Attributes)
}
