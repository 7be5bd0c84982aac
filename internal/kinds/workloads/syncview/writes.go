package syncview

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"

	"github.com/coppice-dev/coppice/internal/kinds/workloads/assignment"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

func (v *visit) labelEvent(_ admission.Attributes, obj metav1.Object) error {
	if v.resource() == events {
		object.Label(obj, assignment.TargetLabel, assignment.Key(v.provider, v.target))
	}
	return nil
}

// checkWrite sees the object as it would be stored, so it holds for every verb and patch type.
func (v *visit) checkWrite(a admission.Attributes) error {
	if v.resource() == events {
		return nil
	}
	if a.GetOperation() != admission.Update {
		return admission.NewForbidden(a, errors.New("a SyncTarget creates only events"))
	}
	assigned, errAssigned := v.assigned(v.reader, v.tenant, v.request.GetNamespace())
	before, errBefore := v.tenantsPart(a.GetOldObject(), assigned)
	after, errAfter := v.tenantsPart(a.GetObject(), assigned)
	if err := errors.Join(errAssigned, errBefore, errAfter); err != nil || equality.Semantic.DeepEqual(before, after) {
		return err
	}
	return admission.NewForbidden(a,
		errors.New("a SyncTarget changes only its own finalizer and annotations, and the status of what it runs"))
}

// tenantsPart returns an object without all that this target may change.
func (v *visit) tenantsPart(obj runtime.Object, assigned assignment.Assignment) (*unstructured.Unstructured, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj.DeepCopyObject())
	part := &unstructured.Unstructured{Object: content}
	if err != nil {
		return nil, err
	}
	own, annotations := assignment.Finalizer(v.provider, v.target), labels.Merge(part.GetAnnotations(), nil)
	part.SetFinalizers(slices.DeleteFunc(append(part.GetFinalizers(), own), func(finalizer string) bool { return finalizer == own }))
	switch runs := assigned.Target == v.target; {
	case v.resource() == namespaces && runs:
		delete(annotations, assignment.VolumesAnnotation)
	case v.resource() == namespaces:
	case runs || assigned.Target == "":
		delete(content, "status")
		fallthrough
	default:
		delete(annotations, assignment.HandoverAnnotation)
	}
	part.SetAnnotations(annotations)
	part.SetGroupVersionKind(schema.GroupVersionKind{}) // which a Go type has or lacks by chance
	for _, bookkeeping := range []string{"managedFields", "generation", "resourceVersion"} {
		unstructured.RemoveNestedField(content, "metadata", bookkeeping)
	}
	return part, nil
}
