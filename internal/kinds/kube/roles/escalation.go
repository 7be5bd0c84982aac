package roles

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/policy/rbac"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// maxPermissions bounds a comparison, which spells out every combination of a
// rule's lists. A few kilobytes of them would otherwise fill the server's memory.
const maxPermissions = 50_000

// write is one client's write of a role or binding.
type write struct {
	admission.Attributes
	*Kinds
	reader  *kv.Reader
	cluster logicalcluster.ID
}

func (k *Kinds) preventEscalation() {
	kinds.SetAdmissionHooks(k.deps.Registry, k.Roles,
		checked(k, func(w write, next, _ *rbacv1.Role) error { return w.checkRole(next.Rules, false) }))
	kinds.SetAdmissionHooks(k.deps.Registry, k.ClusterRoles, checked(k, func(w write, next, old *rbacv1.ClusterRole) error {
		return w.checkRole(next.Rules, next.AggregationRule != nil || (old != nil && old.AggregationRule != nil))
	}))
	kinds.SetAdmissionHooks(k.deps.Registry, k.RoleBindings,
		checked(k, func(w write, next, _ *rbacv1.RoleBinding) error { return w.checkBinding(next.RoleRef) }))
	kinds.SetAdmissionHooks(k.deps.Registry, k.ClusterRoleBindings, checked(k, func(w write, next, _ *rbacv1.ClusterRoleBinding) error {
		return w.checkBinding(next.RoleRef)
	}))
}

// checked applies a check to the writes that could grant something.
func checked[T any](k *Kinds, check func(w write, next, old *T) error) admissionchain.Hooks[T] {
	return admissionchain.Hooks[T]{Validate: func(r *admissionchain.Request[T]) error {
		ref := object.BuiltIn(rbacv1.GroupName, r.GetResource().Resource).Ref(r.Cluster, r.GetNamespace(), nameOf(r))
		if fromRoot, err := k.isFromRoot(r.Reader, ref); err != nil {
			return err
		} else if fromRoot && r.Old != nil {
			return r.Forbid("it follows the root shard's: change it in system:admin there")
		}
		if r.New == nil || userinfo.In(r.GetUserInfo(), userinfo.Masters) ||
			(r.Old != nil && equality.Semantic.DeepEqual(substance(r.GetObject()), substance(r.GetOldObject()))) {
			return nil
		}
		return check(write{r.Attributes, k, r.Reader, r.Cluster}, r.New, r.Old)
	}}
}

// nameOf also knows the name of each object in the deletion of a collection.
func nameOf[T any](r *admissionchain.Request[T]) string {
	return any(cmp.Or(r.Old, r.New)).(metav1.Object).GetName()
}

// substance leaves out what a controller that only manages an object's lifetime changes.
func substance(obj runtime.Object) runtime.Object {
	obj = obj.DeepCopyObject()
	obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	meta := obj.(metav1.Object)
	meta.SetOwnerReferences(nil)
	meta.SetFinalizers(nil)
	meta.SetManagedFields(nil)
	return obj
}

func (w write) checkRole(rules []rbacv1.PolicyRule, aggregates bool) error {
	// As for the verb create, a name counts only if it is in the URL.
	name := ""
	if info, ok := request.RequestInfoFrom(w.reader.Context()); ok {
		name = info.Name
	}
	if allowed, err := w.may("escalate", w.GetResource().Resource, name); err != nil || allowed {
		return err
	}
	if err := w.requireHeld(rules); err != nil || !aggregates {
		return err
	}
	// A selector can gather any rule.
	missing, err := w.lacking(allRights)
	if len(missing) > 0 {
		return w.forbid(errors.New("must have cluster-admin privileges to use the aggregationRule"))
	}
	return err
}

func (w write) checkBinding(role rbacv1.RoleRef) error {
	resource := w.ClusterRoles.Resource.Name
	if role.Kind == rbac.RoleKind {
		resource = w.Roles.Resource.Name
	}
	if allowed, err := w.may("bind", resource, role.Name); err != nil || allowed {
		return err
	}
	rules, found, err := w.In(w.reader, w.cluster).AtStake(w.GetNamespace(), role)
	if err != nil {
		return err
	}
	if !found {
		return apierrors.NewNotFound(rbacv1.Resource(resource), role.Name)
	}
	return w.requireHeld(rules)
}

// may asks the whole chain, so that a webhook or a virtual workspace can allow it too.
func (w write) may(verb, resource, name string) (bool, error) {
	decision, _, err := w.deps.Authorizer.Authorize(w.reader.Context(), authorizer.AttributesRecord{
		User: w.GetUserInfo(), Verb: verb, ResourceRequest: true, Namespace: w.GetNamespace(),
		APIGroup: rbacv1.GroupName, APIVersion: rbacv1.SchemeGroupVersion.Version, Resource: resource, Name: name,
	})
	return decision == authorizer.DecisionAllow, err
}

func (w write) requireHeld(rules []rbacv1.PolicyRule) error {
	if countPermissions(rules) > maxPermissions {
		return w.forbid(fmt.Errorf("the role has more than %d permissions, too many to compare with your own: "+
			"it takes the verb escalate or bind", maxPermissions))
	}
	missing, err := w.lacking(rules)
	if err != nil || len(missing) == 0 {
		return err
	}
	who := w.GetUserInfo()
	return w.forbid(fmt.Errorf("user %q (groups=%q) is attempting to grant RBAC permissions not currently held:\n%s",
		who.GetName(), who.GetGroups(), describePermissions(missing)))
}

// lacking returns the single permissions among the rules that the writer does not hold.
func (w write) lacking(rules []rbacv1.PolicyRule) ([]rbacv1.PolicyRule, error) {
	held, err := w.In(w.reader, w.cluster).Rules(userinfo.SubjectIn(w.cluster, w.GetUserInfo()), w.GetNamespace())
	if err != nil {
		return nil, err
	}
	_, missing := validation.Covers(held, rules)
	return missing, nil
}

func (w write) forbid(cause error) error { return admission.NewForbidden(w.Attributes, cause) }

// countPermissions uses a float, which cannot overflow.
func countPermissions(rules []rbacv1.PolicyRule) (count float64) {
	for _, rule := range rules {
		targets := float64(len(rule.APIGroups))*float64(len(rule.Resources))*float64(max(1, len(rule.ResourceNames))) +
			float64(len(rule.NonResourceURLs))
		count += float64(len(rule.Verbs)) * targets
	}
	return count
}

// describePermissions gives a line for each target, with its verbs.
func describePermissions(permissions []rbacv1.PolicyRule) string {
	verbs, seen := map[string][]string{}, map[[2]string]bool{}
	for _, p := range permissions {
		target := fmt.Sprintf("APIGroups:%q, Resources:%q", p.APIGroups, p.Resources)
		if len(p.NonResourceURLs) > 0 {
			target = fmt.Sprintf("NonResourceURLs:%q", p.NonResourceURLs)
		} else if len(p.ResourceNames) > 0 {
			target += fmt.Sprintf(", ResourceNames:%q", p.ResourceNames)
		}
		if key := [2]string{target, p.Verbs[0]}; !seen[key] {
			seen[key], verbs[target] = true, append(verbs[target], p.Verbs[0])
		}
	}
	var lines []string
	for _, target := range slices.Sorted(maps.Keys(verbs)) {
		lines = append(lines, fmt.Sprintf("{%s, Verbs:%q}", target, verbs[target]))
	}
	return strings.Join(lines, "\n")
}
