package fieldowners

import (
	"cmp"
	"maps"
	"slices"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/merge"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"github.com/coppice-dev/coppice/internal/base/jsontree"
)

// Apply returns the object that results from a manager's apply. It changes neither of its arguments.
func (m *Manager) Apply(live runtime.Object, patch *unstructured.Unstructured, manager string, force bool) (runtime.Object, error) {
	if custom, ok := live.(*unstructured.Unstructured); ok {
		if applied := m.applyDirectly(custom, patch, manager, force); applied != nil {
			return applied, nil
		}
	}
	return m.scope.FieldManager.Apply(live, patch, manager, force)
}

// applyDirectly runs the library's merge on a custom object whose managers have all written in this version.
// It returns nil for any other, and for an apply that fails: the field manager words the error.
func (m *Manager) applyDirectly(live, patch *unstructured.Unstructured, manager string, force bool) *unstructured.Unstructured {
	metadata, _ := live.Object["metadata"].(map[string]any)
	_, sendsManagers, err := unstructured.NestedFieldNoCopy(patch.Object, "metadata", "managedFields")
	if err != nil || sendsManagers || patch.GetAPIVersion() != m.version || patch.GetKind() != m.scope.Kind.Kind ||
		live.GroupVersionKind() != m.scope.Kind || manager == "" || !utf8.ValidString(manager) {
		return nil
	}
	sets, records := m.readEntries(metadata["managedFields"])
	if sets == nil {
		return nil
	}
	applier := owner{manager, string(metav1.ManagedFieldsOperationApply), m.scope.Subresource}
	id := applier.id()

	// The managedFields take no part in the merge, and are often most of the object.
	bare := &unstructured.Unstructured{Object: maps.Clone(live.Object)}
	metadata = maps.Clone(metadata)
	delete(metadata, "managedFields")
	bare.Object["metadata"] = metadata
	merged, sets, err := m.merge(bare, patch, sets, id, force)
	if err != nil {
		return nil
	}
	result, time := bare, records[id].time
	if merged != nil {
		content, _ := merged.AsValue().Unstructured().(map[string]any)
		result, time = &unstructured.Unstructured{Object: content}, now()
	}
	result = result.DeepCopy()
	if merged != nil {
		m.scope.Defaulter.Default(result)
	}
	// The field manager maintains this annotation for kubectl.
	if manager == "kubectl" && result.GetAnnotations()[corev1.LastAppliedConfigAnnotation] != "" {
		return nil
	}
	records[id] = record{applier, time}
	if own := sets[id]; own != nil {
		sets[id] = fieldpath.NewVersionedSet(own.Set().Difference(identity), own.APIVersion(), true)
	}
	if !m.writeEntries(result, sets, records) {
		return nil
	}
	return result
}

// merge returns no object if the patch changes none of its fields.
func (m *Manager) merge(
	live, patch runtime.Object, sets fieldpath.ManagedFields, id string, force bool,
) (*typed.TypedValue, fieldpath.ManagedFields, error) {
	before, err := m.types.ObjectToTyped(live, typed.AllowDuplicates)
	if err != nil {
		return nil, nil, err
	}
	applied, err := m.types.ObjectToTyped(patch)
	if err != nil {
		return nil, nil, err
	}
	version := fieldpath.APIVersion(m.version)
	builder := merge.UpdaterBuilder{Converter: oneVersion{}, IgnoreFilter: map[fieldpath.APIVersion]fieldpath.Filter{version: m.unowned}}
	return builder.BuildUpdater().Apply(before, applied, version, sets, id, force)
}

// oneVersion is the merge.Converter for managers that need no conversion.
type oneVersion struct{}

func (oneVersion) Convert(object *typed.TypedValue, _ fieldpath.APIVersion) (*typed.TypedValue, error) {
	return object, nil
}

func (oneVersion) IsMissingVersionError(error) bool { return false }

// record is an entry of managedFields without its set. The time may be empty.
type record struct {
	owner
	time string
}

// readEntries returns the sets and the records by the ids of their owners, or nil unless they are as this version writes them.
func (m *Manager) readEntries(entries any) (fieldpath.ManagedFields, map[string]record) {
	if !jsontree.CanonicalManagedFields(entries) {
		return nil, nil
	}
	sets, records := fieldpath.ManagedFields{}, map[string]record{}
	for _, item := range entries.([]any) {
		entry, set := item.(map[string]any), fieldpath.NewSet()
		of := ownerOf(entry)
		id := of.id()
		if entry["apiVersion"] != m.version || sets[id] != nil || !readTree(entry["fieldsV1"].(map[string]any), set) ||
			!set.Intersection(identity).Empty() {
			return nil, nil
		}
		sets[id] = fieldpath.NewVersionedSet(set, fieldpath.APIVersion(m.version),
			of.operation == string(metav1.ManagedFieldsOperationApply))
		records[id] = record{of, jsontree.Text(entry, "time")}
	}
	return sets, records
}

func (m *Manager) writeEntries(into *unstructured.Unstructured, sets fieldpath.ManagedFields, records map[string]record) bool {
	const epoch = "1970-01-01T00:00:00Z"
	ordered := slices.SortedFunc(maps.Values(records), func(a, b record) int {
		return cmp.Or(cmp.Compare(a.operation, b.operation), cmp.Compare(cmp.Or(a.time, epoch), cmp.Or(b.time, epoch)),
			cmp.Compare(a.manager, b.manager), cmp.Compare(a.subresource, b.subresource))
	})
	var entries []any
	for _, one := range ordered {
		owned := sets[one.id()]
		if owned == nil || owned.Set().Empty() {
			continue
		}
		entry, err := m.entry(one.owner, one.time, owned.Set())
		if err != nil {
			return false
		}
		entries = append(entries, entry)
	}
	metadata, ok := into.Object["metadata"].(map[string]any)
	if ok && entries != nil {
		metadata["managedFields"] = entries
	}
	return ok
}
