package versions_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"testing"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/diff"

	"github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/versions"
)

// maker makes random objects that the server would admit.
type maker struct{ *rand.Rand }

func oneOf[T any](m maker, choices ...T) T { return choices[m.IntN(len(choices))] }

// subject is what a claim is about. Some differ in one part only.
type subject struct{ group, resource, hash string }

// some makes a list with at most one item for each subject.
func some[T any](m maker, item func(subject) T) (items []T) {
	subjects := []subject{
		{"", "secrets", ""}, {"", "events", ""}, {"events.k8s.io", "events", ""}, {"a.io", "things", "1"}, {"a.io", "things", "2"},
	}
	for _, i := range m.Perm(len(subjects))[:m.IntN(len(subjects)+1)] {
		items = append(items, item(subjects[i]))
	}
	return items
}

func (m maker) meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: "a", Annotations: oneOf(m, nil, map[string]string{"note": "kept"})}
}

func (m maker) state() v1alpha2.ClaimState {
	return oneOf(m, v1alpha2.ClaimAccepted, v1alpha2.ClaimRejected)
}

func (m maker) selector() v1alpha2.PermissionClaimSelector {
	labels, expressions := map[string]string{"a": fmt.Sprint(m.IntN(9))}, []metav1.LabelSelectorRequirement{
		{Key: "b", Operator: "In", Values: []string{"c", "d"}},
	}
	selector := oneOf(m, metav1.LabelSelector{}, metav1.LabelSelector{MatchLabels: labels},
		metav1.LabelSelector{MatchExpressions: expressions}, metav1.LabelSelector{MatchLabels: labels, MatchExpressions: expressions})
	return v1alpha2.PermissionClaimSelector{LabelSelector: selector, MatchAll: selector.Size() == 0}
}

func (m maker) newClaim(s subject) v1alpha2.PermissionClaim {
	return v1alpha2.PermissionClaim{
		Group: s.group, Resource: s.resource, IdentityHash: s.hash, DefaultSelector: oneOf(m, nil, nil, new(m.selector())),
		Verbs: oneOf(m, []string{"*"}, []string{"*"}, []string{"get"}, []string{"watch", "list"}, []string{"*", "get"}),
	}
}

func (m maker) scopedClaim(s subject) v1alpha2.ScopedPermissionClaim {
	return v1alpha2.ScopedPermissionClaim{PermissionClaim: m.newClaim(s), Selector: m.selector()}
}

func (m maker) oldClaim(s subject) v1alpha1.PermissionClaim {
	selector := oneOf(m, nil, []v1alpha1.ResourceSelector{{Name: "a"}},
		[]v1alpha1.ResourceSelector{{Namespace: "b"}, {Name: "c", Namespace: "d"}})
	return v1alpha1.PermissionClaim{
		Group: s.group, Resource: s.resource, IdentityHash: s.hash, All: selector == nil, ResourceSelector: selector,
	}
}

func (m maker) resource(s subject) v1alpha2.ResourceSchema {
	plural, suffix := s.resource+s.hash, cmp.Or(s.group, "core")
	return v1alpha2.ResourceSchema{
		Name: plural, Group: s.group, Schema: oneOf(m, "v1", "rev-2") + "." + plural + "." + suffix,
		Storage: v1alpha2.ResourceStorage{CRD: &v1alpha2.CRDStorage{}},
	}
}

// through converts an object, and demands that the result has only fields of the type To.
func through[To any](t *testing.T, convert func(*unstructured.Unstructured, string) error, from any, version string) *To {
	t.Helper()
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(from)
	to := new(To)
	if err == nil {
		err = convert(&unstructured.Unstructured{Object: content}, version)
	}
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(content, to, true)
	}
	if err != nil {
		t.Fatalf("converting %+v to %s: %v", from, version, err)
	}
	return to
}

func roundTrips[Other, Own any](
	t *testing.T, convert func(*unstructured.Unstructured, string) error, own, other string, random func(maker) *Own,
) {
	for seed := range uint64(300) {
		original := random(maker{rand.New(rand.NewPCG(seed, 0))})
		if back := through[Own](t, convert, through[Other](t, convert, original, other),
			own); !equality.Semantic.DeepEqual(original, back) {
			t.Fatalf("seed %d: %s", seed, diff.Diff(original, back))
		}
	}
}

func TestAnExportSurvivesV1alpha1(t *testing.T) {
	roundTrips[v1alpha1.APIExport](t, versions.Export, "v1alpha2", "v1alpha1", func(m maker) *v1alpha2.APIExport {
		return &v1alpha2.APIExport{ObjectMeta: m.meta(), Status: v1alpha2.APIExportStatus{IdentityHash: "1"}, Spec: v1alpha2.APIExportSpec{
			Resources: some(m, m.resource), PermissionClaims: some(m, m.newClaim),
			MaximalPermissionPolicy: oneOf(m, nil, &v1alpha2.MaximalPermissionPolicy{Local: &v1alpha2.LocalPolicy{}}),
		}}
	})
}

func TestAnExportSurvivesV1alpha2(t *testing.T) {
	roundTrips[v1alpha2.APIExport](t, versions.Export, "v1alpha1", "v1alpha2", func(m maker) *v1alpha1.APIExport {
		return &v1alpha1.APIExport{ObjectMeta: m.meta(), Spec: v1alpha1.APIExportSpec{
			LatestResourceSchemas: some(m, func(s subject) string { return m.resource(s).Schema }), PermissionClaims: some(m, m.oldClaim),
		}}
	})
}

func TestABindingSurvivesV1alpha1(t *testing.T) {
	roundTrips[v1alpha1.APIBinding](t, versions.Binding, "v1alpha2", "v1alpha1", func(m maker) *v1alpha2.APIBinding {
		return &v1alpha2.APIBinding{
			ObjectMeta: m.meta(),
			Spec: v1alpha2.APIBindingSpec{PermissionClaims: some(m, func(s subject) v1alpha2.AcceptablePermissionClaim {
				return v1alpha2.AcceptablePermissionClaim{ScopedPermissionClaim: m.scopedClaim(s), State: m.state()}
			})},
			Status: v1alpha2.APIBindingStatus{
				Phase: v1alpha2.PhaseBound, ExportPermissionClaims: some(m, m.newClaim), AppliedPermissionClaims: some(m, m.scopedClaim),
			},
		}
	})
}

func TestABindingSurvivesV1alpha2(t *testing.T) {
	roundTrips[v1alpha2.APIBinding](t, versions.Binding, "v1alpha1", "v1alpha2", func(m maker) *v1alpha1.APIBinding {
		return &v1alpha1.APIBinding{
			ObjectMeta: m.meta(),
			Spec: v1alpha1.APIBindingSpec{PermissionClaims: some(m, func(s subject) v1alpha1.AcceptablePermissionClaim {
				return v1alpha1.AcceptablePermissionClaim{PermissionClaim: m.oldClaim(s), State: m.state()}
			})},
			Status: v1alpha1.APIBindingStatus{ExportPermissionClaims: some(m, m.oldClaim), AppliedPermissionClaims: some(m, m.oldClaim)},
		}
	})
}
