package directwrite

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/endpoints/handlers/fieldmanager"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"
)

// attributes describe a create if old is nil, and else an update.
func (w *write) attributes(name string, obj, old, options runtime.Object, dryRun []string) admission.Attributes {
	user, _ := request.UserFrom(w.req.Context())
	operation := admission.Update
	if old == nil {
		operation = admission.Create
	}
	return admission.NewAttributesRecord(obj, old, w.Scope.Kind, w.info.Namespace, name, w.Scope.Resource, w.Scope.Subresource,
		operation, options, len(dryRun) > 0, user)
}

// mutate runs the mutating admission, and mends what that may have done to the metadata.
// The managedFields come from the field manager, so they need a check only if admission has replaced them.
func (w *write) mutate(ctx context.Context, chain admission.Interface, attributes admission.Attributes) error {
	obj := attributes.GetObject().(metav1.Object)
	before := managedFieldsOf(obj)
	if mutating, ok := chain.(admission.MutationInterface); ok && mutating.Handles(attributes.GetOperation()) {
		if err := mutating.Admit(ctx, attributes, w.Scope); err != nil {
			return err
		}
	}
	if !before.equal(managedFieldsOf(obj)) {
		if err := managedfields.ValidateManagedFields(obj.GetManagedFields()); err != nil {
			obj.SetManagedFields(before.entries())
			warning.AddWarning(ctx, "", fmt.Sprintf(fieldmanager.InvalidManagedFieldsAfterMutatingAdmissionWarningFormat, err))
		}
	}
	if distinct, repeated := distinctOwners(obj); repeated != nil {
		obj.SetOwnerReferences(distinct)
		warning.AddWarning(ctx, "",
			fmt.Sprintf(handlers.DuplicateOwnerReferencesAfterMutatingAdmissionWarningFormat, strings.Join(repeated, ", ")))
	}
	return nil
}

// managedFields share those of an object, in the one of the two forms that it has.
type managedFields struct {
	typed  []metav1.ManagedFieldsEntry
	custom any
}

func managedFieldsOf(obj metav1.Object) managedFields {
	if custom, ok := obj.(*unstructured.Unstructured); ok {
		metadata, _ := custom.Object["metadata"].(map[string]any)
		return managedFields{custom: metadata["managedFields"]}
	}
	return managedFields{typed: obj.GetManagedFields()}
}

// equal looks no further than the addresses, if those are the same.
func (m managedFields) equal(other managedFields) bool {
	return reflect.DeepEqual(m.custom, other.custom) && reflect.DeepEqual(m.typed, other.typed)
}

func (m managedFields) entries() []metav1.ManagedFieldsEntry {
	if m.custom == nil {
		return m.typed
	}
	holder := unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"managedFields": m.custom}}}
	return holder.GetManagedFields()
}

// distinctOwners returns each of the owner references once, and the UID of each repetition.
func distinctOwners(obj metav1.Object) (distinct []metav1.OwnerReference, repeated []string) {
	byUID := map[types.UID][]metav1.OwnerReference{}
	for _, owner := range obj.GetOwnerReferences() {
		if slices.ContainsFunc(byUID[owner.UID], func(other metav1.OwnerReference) bool { return reflect.DeepEqual(owner, other) }) {
			repeated = append(repeated, string(owner.UID))
		} else {
			distinct, byUID[owner.UID] = append(distinct, owner), append(byUID[owner.UID], owner)
		}
	}
	return distinct, repeated
}
