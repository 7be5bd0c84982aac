package objects

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
)

// creatorAnnotation has the UID of the WorkspaceObject that has created a target. It
// tells that target from someone else's if the answer to the create was lost.
const creatorAnnotation = "coppice.dev/created-by"

// adopts reports whether Delete covers a target that was found. Without Create it could mean no other.
func adopts(obj *v1alpha1.WorkspaceObject) bool {
	return obj.Spec.Adopt || !obj.Spec.ManagementPolicies.Allow(v1alpha1.Create)
}

func mustDelete(obj *v1alpha1.WorkspaceObject) bool {
	return obj.Spec.ManagementPolicies.Allow(v1alpha1.Delete) && hasClaim(obj) && (obj.Status.Target.Created || adopts(obj))
}

func hasCreated(obj *v1alpha1.WorkspaceObject, live *unstructured.Unstructured) bool {
	switch recorded := obj.Status.Target; {
	case recorded == nil || !recorded.Created:
		return false
	case recorded.UID != "":
		return recorded.UID == string(live.GetUID())
	}
	return live.GetAnnotations()[creatorAnnotation] == string(obj.UID)
}

// signed returns the manifest as it is written.
func signed(obj *v1alpha1.WorkspaceObject, manifest *unstructured.Unstructured) *unstructured.Unstructured {
	manifest = manifest.DeepCopy()
	if obj.Status.Target.Created {
		manifest.SetAnnotations(host.Merge(manifest.GetAnnotations(), map[string]string{creatorAnnotation: string(obj.UID)}))
	}
	return manifest
}
