package rbac

import (
	"cmp"
	"iter"
	"strconv"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
)

// binding has no namespace if it is a ClusterRoleBinding.
type binding struct {
	name, namespace string
	role            rbacv1.RoleRef
	// ofType is set if the binding comes from a WorkspaceType's manifests.
	ofType bool
}

func isOfType(obj metav1.Object) bool {
	return obj.GetAnnotations()[tenancy.ManifestOfAnnotation] != ""
}

// subjectKey is a group, or else a user or service account by its user name.
type subjectKey struct {
	group bool
	name  string
}

func (k subjectKey) describe() string {
	if k.group {
		return "Group " + strconv.Quote(k.name)
	}
	if namespace, name, err := serviceaccount.SplitUsername(k.name); err == nil {
		return "ServiceAccount " + strconv.Quote(name+"/"+namespace)
	}
	return "User " + strconv.Quote(k.name)
}

// bindingIndex makes the cost of a decision depend on the caller's bindings, not on everyone's.
type bindingIndex map[subjectKey][]*binding

func indexBindings(all []*rbacv1.RoleBinding) (bindingIndex, error) {
	index := bindingIndex{}
	for _, b := range all {
		index.add(&binding{b.Name, b.Namespace, b.RoleRef, isOfType(b)}, b.Subjects)
	}
	return index, nil
}

func indexClusterBindings(all []*rbacv1.ClusterRoleBinding) (bindingIndex, error) {
	index := bindingIndex{}
	for _, b := range all {
		index.add(&binding{b.Name, "", b.RoleRef, isOfType(b)}, b.Subjects)
	}
	return index, nil
}

func (index bindingIndex) add(b *binding, subjects []rbacv1.Subject) {
	for _, subject := range subjects {
		key := subjectKey{group: subject.Kind == rbacv1.GroupKind, name: subject.Name}
		if subject.Kind == rbacv1.ServiceAccountKind {
			key.name = serviceaccount.MakeUsername(cmp.Or(subject.Namespace, b.namespace), subject.Name)
		}
		index[key] = append(index[key], b)
	}
}

// matching yields a binding once for each of the subject's names and groups that it lists.
func (index bindingIndex) matching(subject userinfo.Subject) iter.Seq2[subjectKey, *binding] {
	return func(yield func(subjectKey, *binding) bool) {
		each := func(names []string, group bool) bool {
			for _, name := range names {
				key := subjectKey{group, name}
				for _, b := range index[key] {
					if !yield(key, b) {
						return false
					}
				}
			}
			return true
		}
		if each(subject.Names, false) {
			each(subject.Groups, true)
		}
	}
}
