package manifests

import (
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Protect is the admission plugin that keeps clients, members of system:masters included, from what belongs
// to a type. It sees the stored object in the write's transaction, so it holds for every verb and subresource.
func (m *Manifests) Protect(a *admissionchain.Write) error {
	target, r := a.Target, a.Reader
	if a.GetOperation() == admission.Create && a.GetSubresource() == "" && target.Resource != (object.Resource{}) {
		if err := m.requireApplied(r, a, target); err != nil {
			return err
		}
	}
	if _, possible := m.order[target.Resource]; !possible {
		return nil
	}
	var of, hash string
	if old, stored := a.GetOldObject().(metav1.Object); stored {
		of, hash = old.GetAnnotations()[tenancy.ManifestOfAnnotation], old.GetAnnotations()[manifestHashAnnotation]
	}
	next, written := a.GetObject().(metav1.Object)
	if written && (next.GetAnnotations()[tenancy.ManifestOfAnnotation] != of || next.GetAnnotations()[manifestHashAnnotation] != hash) {
		return admission.NewForbidden(a, errors.New("the annotations that tie an object to a WorkspaceType are reserved for the server"))
	}
	switch {
	case of == "" || (written && hash == "" && len(next.GetOwnerReferences()) == 0):
		return nil
	case !written && workspace.IsServerAdmin(a):
		// With its type gone, nothing else could remove it.
		if found, err := m.deps.Types.Get(r, workspacetype.ParseID(of)); err != nil || found == nil {
			return err
		}
	}
	if hash == "" {
		return admission.NewForbidden(a, fmt.Errorf("it holds objects of the WorkspaceType %s, so it cannot be deleted or owned", of))
	}
	return admission.NewForbidden(a, fmt.Errorf("it belongs to the WorkspaceType %s, and changes only with that type's manifests", of))
}

// IsGiven reports an object that changes only with its type's manifests.
func IsGiven(obj metav1.Object) bool { return obj.GetAnnotations()[manifestHashAnnotation] != "" }

// requireApplied refuses new objects while a quota or policy that should hold for them may be missing.
func (m *Manifests) requireApplied(r *kv.Reader, a admission.Attributes, target *object.Target) error {
	info, err := m.deps.Clusters.Get(r, target.Cluster)
	switch {
	case err != nil || info == nil || info.AwaitingManifests == "" || info.Phase == core.PhaseTerminating:
		return err
	case info.AwaitingManifests == notYetApplied:
		return apierrors.NewTooManyRequests("the workspace is still getting the manifests of its type", 1)
	}
	return admission.NewForbidden(a,
		fmt.Errorf("nothing can be created until the workspace has the manifests of its type: %s", info.AwaitingManifests))
}
