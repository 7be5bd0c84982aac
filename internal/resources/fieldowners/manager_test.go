package fieldowners

import (
	"encoding/json"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/randfill"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/coppice-dev/coppice/internal/base/jsontree/jsontreetest"
)

// Package customresource compares the two managers on many custom objects, since it can compile their schema.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func managerOf(t *testing.T, kind schema.GroupVersionKind) *Manager {
	types := applyconfigurations.NewTypeConverter(scheme.Scheme)
	unowned := fieldpath.NewExcludeSetFilter(fieldpath.NewSet(fieldpath.MakePathOrDie("status", "phase")))
	upstream, err := managedfields.NewDefaultFieldManager(types, scheme.Scheme, scheme.Scheme, scheme.Scheme, kind, kind.GroupVersion(), "",
		map[fieldpath.APIVersion]fieldpath.Filter{fieldpath.APIVersion(kind.GroupVersion().String()): unowned})
	must(t, err)
	m, err := New(&handlers.RequestScope{
		Kind: kind, Creater: scheme.Scheme, Defaulter: scheme.Scheme, FieldManager: upstream,
	}, types, unowned)
	must(t, err)
	return m
}

func withoutTimes(obj runtime.Object) []metav1.ManagedFieldsEntry {
	entries := obj.(metav1.Object).GetManagedFields()
	for i := range entries {
		entries[i].Time = nil
	}
	return entries
}

func TestOwnersOfGoTypesAreTheLibrarys(t *testing.T) {
	core, rbac := corev1.SchemeGroupVersion.WithKind, rbacv1.SchemeGroupVersion.WithKind
	for _, kind := range []schema.GroupVersionKind{
		core("ConfigMap"), core("Secret"), core("ServiceAccount"), core("Namespace"), core("Event"), core("ResourceQuota"),
		rbac("ClusterRole"), rbac("RoleBinding"),
	} {
		m, direct := managerOf(t, kind), 0
		filler := randfill.NewWithSeed(1).NilChance(0.4).NumElements(0, 2).Funcs(func(*[]metav1.ManagedFieldsEntry, randfill.Continue) {},
			func(text *string, c randfill.Continue) { *text = []string{"", "a", "b", "<é>"}[c.Intn(4)] })
		for range 300 {
			empty, err := scheme.Scheme.New(kind)
			must(t, err)
			obj := empty.DeepCopyObject()
			filler.Fill(obj)
			obj.GetObjectKind().SetGroupVersionKind(kind)
			want := m.scope.FieldManager.UpdateNoErrors(empty, obj.DeepCopyObject(), "a")
			if !m.createDirectly(obj, "a") {
				continue
			}
			direct++
			if !reflect.DeepEqual(withoutTimes(obj), withoutTimes(want)) {
				text, err := json.Marshal([]runtime.Object{obj, want})
				must(t, err)
				t.Fatalf("the first should be the second: %s", text)
			}
		}
		if direct == 0 {
			t.Errorf("no %s took the fast path", kind.Kind)
		}
	}
}

func TestPlainWritesOfCustomObjectsAreDirect(t *testing.T) {
	m := managerOf(t, corev1.SchemeGroupVersion.WithKind("ConfigMap"))
	parse := func(value string) *unstructured.Unstructured {
		return &unstructured.Unstructured{
			Object: jsontreetest.Parse(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {a: "+value+"}}"),
		}
	}
	live := parse("b")
	if !m.createDirectly(live, "first") || m.applyDirectly(live, parse("c"), "second", true) == nil {
		t.Error("a write was left to the field manager")
	}
	if m.applyDirectly(live, parse("c"), "second", false) != nil {
		t.Error("a conflict has passed")
	}
}
