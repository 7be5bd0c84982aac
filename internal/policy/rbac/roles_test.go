package rbac

import (
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
)

// In these tests each role has a verb of its own, so a subject's verbs tell which roles it holds.

func withVerb(verb string) []rbacv1.PolicyRule { return []rbacv1.PolicyRule{{Verbs: []string{verb}}} }

func clusterRole(name, verb, partOf string) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels.Set{"part-of": partOf}}, Rules: withVerb(verb)}
}

func aggregated(name, partOf string) *rbacv1.ClusterRole {
	role := clusterRole(name, "stale", partOf)
	role.AggregationRule = &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: labels.Set{"part-of": name}}}}
	return role
}

func bound(role, kind, subject string) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{
		RoleRef:  rbacv1.RoleRef{Kind: ClusterRoleKind, Name: role},
		Subjects: []rbacv1.Subject{{Kind: kind, Name: subject, Namespace: "default"}},
	}
}

func ofType[T metav1.Object](obj T) T {
	obj.SetAnnotations(map[string]string{tenancy.ManifestOfAnnotation: "root:team"})
	return obj
}

type objects struct {
	roles    []*rbacv1.ClusterRole
	bindings []*rbacv1.ClusterRoleBinding
}

func roles(all ...*rbacv1.ClusterRole) objects { return objects{roles: all} }

func (o objects) and(all ...*rbacv1.ClusterRoleBinding) objects { return objects{o.roles, all} }

// layer returns one that has been read already, and so needs no store.
func (o objects) layer(t *testing.T, id logicalcluster.ID) layer {
	set, err := newRoleSet(o.roles)
	if err != nil {
		t.Fatal(err)
	}
	index, err := indexClusterBindings(o.bindings)
	if err != nil {
		t.Fatal(err)
	}
	return layer{id, set, index}
}

func TestWhichRolesASubjectHolds(t *testing.T) {
	subject := userinfo.Subject{Names: []string{"ann", "system:serviceaccount:default:robot"}, Groups: []string{"dev"}}
	toAnn := func(role string) *rbacv1.ClusterRoleBinding { return bound(role, rbacv1.UserKind, "ann") }
	sharedView, localView := clusterRole("view", "shared", ""), clusterRole("view", "local", "")

	for name, c := range map[string]struct {
		shared, local objects
		supplied      []*Supplied
		want          string
	}{
		"by user":                   {local: roles(localView).and(toAnn("view")), want: "local"},
		"by group":                  {local: roles(localView).and(bound("view", rbacv1.GroupKind, "dev")), want: "local"},
		"by service account":        {local: roles(localView).and(bound("view", rbacv1.ServiceAccountKind, "robot")), want: "local"},
		"a user named as her group": {local: roles(localView).and(bound("view", rbacv1.UserKind, "dev"))},
		"a role that is missing":    {local: roles().and(toAnn("view"))},
		"a shared role":             {shared: roles(sharedView), local: roles().and(toAnn("view")), want: "shared"},
		"a local role hides it":     {shared: roles(sharedView), local: roles(localView).and(toAnn("view")), want: "local"},
		"not from a shared binding": {shared: roles(sharedView).and(toAnn("view")), local: roles(localView), want: "shared"},
		"nor from a type's binding": {shared: roles(sharedView), local: roles(localView).and(ofType(toAnn("view"))), want: "shared"},
		"unless it is the type's": {
			shared: roles(sharedView), local: roles(ofType(clusterRole("view", "local", ""))).and(ofType(toAnn("view"))), want: "local",
		},
		"a supplied role has all its parts": {
			local:    roles().and(toAnn("view")),
			supplied: []*Supplied{{Name: "view", Rules: withVerb("a")}, {Name: "view", Rules: withVerb("b")}}, want: "a b",
		},
		"a stored role comes before it": {
			shared: roles(sharedView), local: roles().and(toAnn("view")),
			supplied: []*Supplied{{Name: "view", Rules: withVerb("a")}}, want: "shared",
		},
		"aggregation takes from everywhere": {
			shared: roles(aggregated("edit", ""), aggregated("view", "edit"),
				clusterRole("a", "a", "view"), clusterRole("x", "x", "admin")),
			local:    roles(clusterRole("b", "b", "edit")).and(toAnn("edit")),
			supplied: []*Supplied{{Labels: labels.Set{"part-of": "view"}, Rules: withVerb("c")}, {Rules: withVerb("y")}}, want: "a b c",
		},
		"a cycle takes each role once": {
			local: roles(aggregated("edit", "view"), aggregated("view", "edit"), clusterRole("a", "a", "view")).and(toAnn("edit")),
			want:  "a",
		},
	} {
		w := &Workspace{
			policy: &Policy{}, shared: c.shared.layer(t, logicalcluster.SystemAdmin), local: c.local.layer(t, logicalcluster.Root),
			supplied: c.supplied, hasSupplied: true,
		}
		rules, err := w.Rules(subject, "")
		var verbs []string
		for _, rule := range rules {
			verbs = append(verbs, rule.Verbs...)
		}
		slices.Sort(verbs)
		if got := strings.Join(verbs, " "); err != nil || got != c.want {
			t.Errorf("%s: holds %q, want %q; %v", name, got, c.want, err)
		}
	}
}
