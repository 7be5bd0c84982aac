package dispatch

import (
	"reflect"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// exemptGroups are Kubernetes' own: a broken configuration can always be mended, and reviews store nothing.
var exemptGroups = []string{registrationv1.GroupName, authenticationv1.GroupName, authorizationv1.GroupName}

// exemptResource adds the LogicalCluster, through which others start and end the workspace.
func (w *write) exemptResource() bool {
	owned := w.entry.Owner.CRD || w.entry.Owner.Binding != "" || w.entry.Provider != ""
	return w.entry.Resource == w.plugin.deps.Clusters.Store.Resource || (!owned && slices.Contains(exemptGroups, w.entry.Group))
}

// helpsWorkspaceGo reports a delete, or a removal of finalizers, in a workspace
// that is being deleted. No configuration, broken or not, may hold those up.
func (w *write) helpsWorkspaceGo() (bool, error) {
	if w.GetOperation() == admission.Create {
		return false, nil
	}
	info, err := w.plugin.deps.Clusters.Get(w.reader, w.cluster)
	if err != nil || info == nil || (info.Phase != core.PhaseTerminating && info.Phase != core.PhaseDeleting) {
		return false, err
	}
	if w.GetOperation() != admission.Update {
		return w.GetOperation() == admission.Delete, nil
	}
	return changesOnlyFinalizers(w.GetOldObject(), w.GetObject())
}

// changesOnlyFinalizers is for terminating objects, to which validation lets none be added.
func changesOnlyFinalizers(old, next runtime.Object) (bool, error) {
	if stored, err := meta.Accessor(old); err != nil || !object.Terminating(stored) {
		return false, err
	}
	var contents [2]map[string]any
	for i, obj := range []runtime.Object{old, next} {
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj.DeepCopyObject())
		if err != nil {
			return false, err
		}
		delete(content, "apiVersion")
		delete(content, "kind")
		for _, name := range []string{"finalizers", "managedFields", "resourceVersion"} {
			unstructured.RemoveNestedField(content, "metadata", name)
		}
		contents[i] = content
	}
	return reflect.DeepEqual(contents[0], contents[1]), nil
}
