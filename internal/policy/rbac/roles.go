package rbac

import (
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// role is a Role or a ClusterRole. One with selectors has no rules of its own:
// they are gathered for each decision, so a change to a part holds at once.
type role struct {
	rules     []rbacv1.PolicyRule
	labels    labels.Set
	selectors []labels.Selector
	ofType    bool
}

func projectRole(r *rbacv1.Role) (*role, error) {
	if r == nil {
		return nil, nil
	}
	return &role{rules: r.Rules}, nil
}

// roleSet holds the ClusterRoles of one cluster.
type roleSet struct {
	byName  map[string]*role
	ordered []*role
}

func newRoleSet(all []*rbacv1.ClusterRole) (*roleSet, error) {
	set := &roleSet{byName: make(map[string]*role, len(all))}
	for _, stored := range all {
		r := &role{labels: stored.Labels, ofType: isOfType(stored)}
		if stored.AggregationRule == nil {
			r.rules = stored.Rules
		} else {
			for _, selector := range stored.AggregationRule.ClusterRoleSelectors {
				parsed, err := metav1.LabelSelectorAsSelector(&selector)
				if err != nil {
					return nil, fmt.Errorf("the aggregationRule of the ClusterRole %s: %w", stored.Name, err)
				}
				r.selectors = append(r.selectors, parsed)
			}
		}
		set.byName[stored.Name], set.ordered = r, append(set.ordered, r)
	}
	return set, nil
}

func (w *Workspace) clusterRolesOf(l *layer) (_ *roleSet, err error) {
	p := w.policy
	if l.roles == nil {
		l.roles, err = p.clusterRoles.Get(w.reader, p.ClusterRoles.Resource.In(l.id, ""))
	}
	return l.roles, err
}

// find returns nil if the layer has no such role.
func (w *Workspace) find(l *layer, namespace string, ref rbacv1.RoleRef) (*role, error) {
	p := w.policy
	if ref.Kind == RoleKind {
		return p.roles.Get(w.reader, p.Roles.Key(l.id, namespace, ref.Name))
	}
	set, err := w.clusterRolesOf(l)
	if err != nil {
		return nil, err
	}
	return set.byName[ref.Name], nil
}

// resolve looks in the binding's own cluster, then in system:admin, and last among
// the supplied roles. So no workspace can redefine what the shared bindings refer to.
func (w *Workspace) resolve(from *layer, namespace string, ref rbacv1.RoleRef) (rules []rbacv1.PolicyRule, found bool, err error) {
	r, err := w.find(from, namespace, ref)
	if err == nil && r == nil && from != &w.shared {
		r, err = w.find(&w.shared, namespace, ref)
	}
	if err == nil && r == nil && ref.Kind == ClusterRoleKind {
		r, err = w.findSupplied(ref.Name)
	}
	if err != nil || r == nil {
		return nil, false, err
	}
	if r.selectors == nil {
		return r.rules, true, nil
	}
	rules, err = w.aggregate(r)
	return rules, true, err
}

// granted is resolve for a stored binding. A tenant cannot void one from its type by hiding the ClusterRole behind its own.
func (w *Workspace) granted(from *layer, b *binding) ([]rbacv1.PolicyRule, error) {
	if b.ofType && b.role.Kind == ClusterRoleKind {
		local, err := w.find(from, "", b.role)
		if err != nil {
			return nil, err
		}
		if local != nil && !local.ofType {
			if rules, found, err := w.resolve(&w.shared, "", b.role); err != nil || found {
				return rules, err
			}
		}
	}
	rules, _, err := w.resolve(from, b.namespace, b.role)
	return rules, err
}

// aggregate selects among the shared, local and supplied ClusterRoles alike. That is
// how a workspace adds to admin, edit and view, for itself alone.
func (w *Workspace) aggregate(top *role) ([]rbacv1.PolicyRule, error) {
	shared, err := w.clusterRolesOf(&w.shared)
	if err != nil {
		return nil, err
	}
	candidates := slices.Clone(shared.ordered)
	if w.local.id != w.shared.id {
		local, err := w.clusterRolesOf(&w.local)
		if err != nil {
			return nil, err
		}
		candidates = append(candidates, local.ordered...)
	}
	supplied, err := w.suppliedRoles()
	if err != nil {
		return nil, err
	}
	return gather(top, candidates, slices.Clone(supplied)), nil
}

// gather returns the rules of the roles that top selects, directly or through others.
// It clears each role that it takes from its slice, which also ends any cycle.
func gather(top *role, candidates []*role, supplied []*Supplied) (rules []rbacv1.PolicyRule) {
	for pending := slices.Clone(top.selectors); len(pending) > 0; pending = pending[1:] {
		for i, part := range candidates {
			if part != nil && part != top && pending[0].Matches(part.labels) {
				candidates[i] = nil
				rules = append(rules, part.rules...)
				pending = append(pending, part.selectors...)
			}
		}
		for i, part := range supplied {
			if part != nil && part.Labels != nil && pending[0].Matches(part.Labels) {
				supplied[i], rules = nil, append(rules, part.Rules...)
			}
		}
	}
	return rules
}

// RulesOf returns what a binding in this workspace to the role grants now.
func (w *Workspace) RulesOf(namespace string, ref rbacv1.RoleRef) (rules []rbacv1.PolicyRule, found bool, err error) {
	return w.resolve(&w.local, namespace, ref)
}

// AtStake is RulesOf with the rules of the shared role of the same name, which
// the binding would grant as soon as the local role was deleted.
func (w *Workspace) AtStake(namespace string, ref rbacv1.RoleRef) (rules []rbacv1.PolicyRule, found bool, err error) {
	if rules, found, err = w.RulesOf(namespace, ref); err != nil {
		return nil, false, err
	}
	hidden, _, err := w.resolve(&w.shared, namespace, ref)
	return slices.Concat(rules, hidden), found, err
}
