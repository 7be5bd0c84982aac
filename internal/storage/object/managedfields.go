package object

import (
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/coppice-dev/coppice/internal/base/jsontree"
)

// hiddenFields are the managedFields of a custom object that is being validated, and the metadata that they go back into.
// The validation would convert them to their Go type up to four times, only to find what hideManagedFields sees at once.
type hiddenFields struct {
	metadata map[string]any
	entries  any
}

// validManagedFields returns nothing for a Go type, and for entries that may have a fault.
func validManagedFields(obj runtime.Object) hiddenFields {
	custom, ok := obj.(*unstructured.Unstructured)
	if !ok {
		return hiddenFields{}
	}
	metadata, _ := custom.Object["metadata"].(map[string]any)
	if !jsontree.CanonicalManagedFields(metadata["managedFields"]) {
		return hiddenFields{}
	}
	return hiddenFields{metadata, metadata["managedFields"]}
}

func (h hiddenFields) set(entries any) {
	if h.metadata != nil {
		h.metadata["managedFields"] = entries
	}
}

// hideManagedFields leaves two objects as equal, or as unequal, as they were. Old is nil for a create.
func (t *Target) hideManagedFields(obj, old runtime.Object) {
	next, previous := validManagedFields(obj), validManagedFields(old)
	if old != nil && (next.metadata == nil || previous.metadata == nil) {
		next, previous = hiddenFields{}, hiddenFields{}
	}
	t.hidden = [2]hiddenFields{next, previous}
	next.set(nil)
	if reflect.DeepEqual(next.entries, previous.entries) {
		previous.set(nil)
	} else {
		previous.set([]any{})
	}
}

func (t *Target) showManagedFields() {
	for _, hidden := range t.hidden {
		hidden.set(hidden.entries)
	}
}
