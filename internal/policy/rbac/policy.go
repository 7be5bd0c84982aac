package rbac

import (
	"iter"
	"strconv"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// The kinds that a binding can refer to.
const (
	RoleKind        = "Role"
	ClusterRoleKind = "ClusterRole"
)

// Policy holds the typed stores of the four RBAC kinds.
type Policy struct {
	Roles               *object.TypedStore[rbacv1.Role]
	RoleBindings        *object.TypedStore[rbacv1.RoleBinding]
	ClusterRoles        *object.TypedStore[rbacv1.ClusterRole]
	ClusterRoleBindings *object.TypedStore[rbacv1.ClusterRoleBinding]

	supply          Supplier
	roles           *kv.KeyProjection[*role]
	clusterRoles    *kv.PrefixProjection[*roleSet]
	bindings        *kv.PrefixProjection[bindingIndex]
	clusterBindings *kv.PrefixProjection[bindingIndex]
}

// New returns the policy of the roles in a store, and of those that bindings supply.
func New(objects *object.Store, supply Supplier) *Policy {
	codec := object.ProtobufCodec{Version: "v1"}
	p := &Policy{
		supply:       supply,
		Roles:        object.NewTypedStore[rbacv1.Role](objects, object.BuiltIn(rbacv1.GroupName, "roles"), codec),
		RoleBindings: object.NewTypedStore[rbacv1.RoleBinding](objects, object.BuiltIn(rbacv1.GroupName, "rolebindings"), codec),
		ClusterRoles: object.NewTypedStore[rbacv1.ClusterRole](objects, object.BuiltIn(rbacv1.GroupName, "clusterroles"), codec),
		ClusterRoleBindings: object.NewTypedStore[rbacv1.ClusterRoleBinding](objects,
			object.BuiltIn(rbacv1.GroupName, "clusterrolebindings"), codec),
	}
	p.roles, p.clusterRoles = object.Projection(p.Roles, projectRole), object.ListProjection(p.ClusterRoles, newRoleSet)
	p.bindings, p.clusterBindings = object.ListProjection(p.RoleBindings, indexBindings),
		object.ListProjection(p.ClusterRoleBindings, indexClusterBindings)
	p.bindings.SkipDamaged, p.clusterBindings.SkipDamaged = true, true
	return p
}

// Workspace is the policy of one workspace, for the length of one decision. It
// reads each part when that is first needed, and is not safe for concurrent use.
type Workspace struct {
	policy        *Policy
	reader        *kv.Reader
	shared, local layer
	supplied      []*Supplied
	hasSupplied   bool
}

// layer is what has been read of one cluster.
type layer struct {
	id       logicalcluster.ID
	roles    *roleSet
	bindings bindingIndex
}

// In returns the policy of a workspace.
func (p *Policy) In(r *kv.Reader, id logicalcluster.ID) *Workspace {
	return &Workspace{policy: p, reader: r, shared: layer{id: logicalcluster.SystemAdmin}, local: layer{id: id}}
}

// Grant is a binding that applies to a subject.
type Grant struct {
	binding *binding
	to      subjectKey
	rules   []rbacv1.PolicyRule
	shared  bool
}

// String names the binding, the role and the subject, as kube-apiserver's reasons do.
func (g Grant) String() string {
	b := g.binding
	source := "ClusterRoleBinding " + strconv.Quote(b.name)
	if b.namespace != "" {
		source = "RoleBinding " + strconv.Quote(b.name+"/"+b.namespace)
	}
	return source + " of " + b.role.Kind + " " + strconv.Quote(b.role.Name) + " to " + g.to.describe()
}

// Allows returns a grant that covers the request, whose user it ignores, or nil.
func (w *Workspace) Allows(subject userinfo.Subject, request authorizer.Attributes) (*Grant, error) {
	for grant, err := range w.grants(subject, request.GetNamespace()) {
		if err != nil {
			return nil, err
		}
		for i := range grant.rules {
			if ruleAllows(&grant.rules[i], request) {
				return new(grant), nil
			}
		}
	}
	return nil, nil
}

// Rules returns all that a subject holds across the workspace, and in the namespace unless that is empty.
func (w *Workspace) Rules(subject userinfo.Subject, namespace string) (rules []rbacv1.PolicyRule, _ error) {
	seen := map[*binding]bool{}
	for grant, err := range w.grants(subject, namespace) {
		if err != nil {
			return nil, err
		}
		if !seen[grant.binding] {
			seen[grant.binding], rules = true, append(rules, grant.rules...)
		}
	}
	return rules, nil
}

// grants starts with the shared bindings, so that a request which they allow reads nothing of the workspace.
func (w *Workspace) grants(subject userinfo.Subject, namespace string) iter.Seq2[Grant, error] {
	return func(yield func(Grant, error) bool) {
		visit := func(from *layer, namespace string) bool {
			index, err := w.bindingsOf(from, namespace)
			if err != nil {
				yield(Grant{}, err)
				return false
			}
			for to, b := range index.matching(subject) {
				rules, err := w.granted(from, b)
				if !yield(Grant{b, to, rules, from == &w.shared}, err) || err != nil {
					return false
				}
			}
			return true
		}
		if visit(&w.shared, "") && visit(&w.local, "") && namespace != "" && visit(&w.local, namespace) {
			visit(&w.shared, namespace)
		}
	}
}

func (w *Workspace) bindingsOf(l *layer, namespace string) (_ bindingIndex, err error) {
	p := w.policy
	if namespace != "" {
		return p.bindings.Get(w.reader, p.RoleBindings.Resource.In(l.id, namespace))
	}
	if l.bindings == nil {
		l.bindings, err = p.clusterBindings.Get(w.reader, p.ClusterRoleBindings.Resource.In(l.id, ""))
	}
	return l.bindings, err
}
