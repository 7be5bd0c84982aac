package fieldowners

import (
	"cmp"
	"time"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
)

// Manager stands in front of the field manager of one endpoint.
type Manager struct {
	scope   *handlers.RequestScope
	types   managedfields.TypeConverter
	version string
	unowned fieldpath.Filter
	// empty is what a create is compared with, and emptyType has its schema.
	empty     map[string]any
	emptyType *typed.TypedValue
}

// New takes the types and the filter from which the scope's FieldManager was made.
func New(scope *handlers.RequestScope, types managedfields.TypeConverter, unowned fieldpath.Filter) (*Manager, error) {
	empty, err := scope.Creater.New(scope.Kind)
	if err != nil {
		return nil, err
	}
	empty.GetObjectKind().SetGroupVersionKind(scope.Kind)
	m := &Manager{scope: scope, types: types, version: scope.Kind.GroupVersion().String(), unowned: unowned}
	if m.emptyType, err = types.ObjectToTyped(empty); err != nil {
		return nil, err
	}
	m.empty, err = runtime.DefaultUnstructuredConverter.ToUnstructured(empty)
	return m, err
}

// identity are the fields that no manager owns in any kind.
var identity = func() *fieldpath.Set {
	set := fieldpath.NewSet(fieldpath.MakePathOrDie("apiVersion"), fieldpath.MakePathOrDie("kind"), fieldpath.MakePathOrDie("metadata"))
	for _, name := range []string{
		"clusterName", "creationTimestamp", "generation", "managedFields", "name", "namespace", "resourceVersion", "selfLink", "uid",
	} {
		set.Insert(fieldpath.MakePathOrDie("metadata", name))
	}
	return set
}()

// Create gives a new object its managedFields, and returns it.
func (m *Manager) Create(obj runtime.Object, manager string) (runtime.Object, error) {
	if m.createDirectly(obj, cmp.Or(manager, "unknown")) {
		return obj, nil
	}
	empty, err := m.scope.Creater.New(m.scope.Kind)
	if err != nil {
		return nil, err
	}
	return m.scope.FieldManager.UpdateNoErrors(empty, obj, manager), nil
}

// createDirectly changes nothing unless it succeeds.
func (m *Manager) createDirectly(obj runtime.Object, manager string) bool {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	metadata, _ := content["metadata"].(map[string]any)
	if err != nil || metadata == nil || obj.(metav1.Object).GetManagedFields() != nil || metadata["managedFields"] != nil ||
		obj.GetObjectKind().GroupVersionKind() != m.scope.Kind || !utf8.ValidString(manager) {
		return false
	}
	added := fieldpath.NewSet()
	if !(walker{m.emptyType.Schema()}).below(m.emptyType.TypeRef(), m.empty, content, added) {
		return false
	}
	owned := m.unowned.Filter(added).Difference(identity)
	if owned.Empty() {
		obj.(metav1.Object).SetManagedFields(nil)
		return true
	}
	if _, ok := obj.(*unstructured.Unstructured); ok {
		entry, err := m.entry(owner{manager, string(metav1.ManagedFieldsOperationUpdate), ""}, now(), owned)
		if err == nil {
			metadata["managedFields"] = []any{entry}
		}
		return err == nil
	}
	encoded, err := owned.ToJSON()
	if err != nil {
		return false
	}
	fields := &metav1.FieldsV1{}
	fields.SetRawBytes(encoded)
	obj.(metav1.Object).SetManagedFields([]metav1.ManagedFieldsEntry{{
		Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: m.version,
		Time: &metav1.Time{Time: time.Now().UTC()}, FieldsType: fieldsType, FieldsV1: fields,
	}})
	return true
}
