package roles

import (
	"context"
	"errors"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/policy/rbac"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Deps are what the package is given.
type Deps struct {
	Registry  *kinds.Registry
	Objects   *object.Store
	Jobs      *jobs.Queue
	Peers     *rpc.Peers
	Placement placement.Placement
	Copies    *replication.Replicator
	// Authorizer runs the whole chain of authorization for the workspace in its context.
	Authorizer authorizer.Authorizer
	Namespaces *object.TypedStore[corev1.Namespace]
}

// Kinds are the four kinds of rbac.authorization.k8s.io.
type Kinds struct {
	*rbac.Policy

	deps        Deps
	aggregating jobs.Kind
	following   map[object.Resource]jobs.Kind
}

// Install serves the kinds.
func Install(deps Deps, roles *rbac.Policy) (*Kinds, error) {
	k := &Kinds{Policy: roles, deps: deps}
	k.installAggregation()
	k.installAdminRoles()
	k.preventEscalation()
	return k, errors.Join(k.serveRoles(), k.serveClusterRoles(), k.serveRoleBindings(), k.serveClusterRoleBindings())
}

func (k *Kinds) serveRoles() error {
	return kinds.Serve(k.deps.Registry, catalog.Support, builtin.Kind[rbacv1.Role]{
		GroupVersion:   rbacv1.SchemeGroupVersion,
		Names:          descriptor.Names{Plural: "roles", Singular: "role"},
		Namespaced:     true,
		List:           &rbacv1.RoleList{},
		Store:          k.Roles,
		Behaviour:      builtin.Behaviour[rbacv1.Role]{Validate: validateRole},
		Columns:        []metav1.TableColumnDefinition{builtin.CreatedAtColumn},
		Cells:          func(r *rbacv1.Role) []any { return []any{builtin.CreatedAt(r)} },
		CreateOnUpdate: true,
	})
}

func (k *Kinds) serveClusterRoles() error {
	return kinds.Serve(k.deps.Registry, catalog.Access, builtin.Kind[rbacv1.ClusterRole]{
		GroupVersion:   rbacv1.SchemeGroupVersion,
		Names:          descriptor.Names{Plural: "clusterroles", Singular: "clusterrole"},
		List:           &rbacv1.ClusterRoleList{},
		Store:          k.ClusterRoles,
		Behaviour:      builtin.Behaviour[rbacv1.ClusterRole]{Validate: validateClusterRole},
		Columns:        []metav1.TableColumnDefinition{builtin.CreatedAtColumn},
		Cells:          func(r *rbacv1.ClusterRole) []any { return []any{builtin.CreatedAt(r)} },
		CreateOnUpdate: true,
	})
}

func (k *Kinds) serveRoleBindings() error {
	setDefaults := func(b *rbacv1.RoleBinding) { defaultBinding(&b.RoleRef, b.Subjects) }
	return kinds.Serve(k.deps.Registry, catalog.Support, builtin.Kind[rbacv1.RoleBinding]{
		GroupVersion: rbacv1.SchemeGroupVersion,
		Names:        descriptor.Names{Plural: "rolebindings", Singular: "rolebinding"},
		Namespaced:   true,
		List:         &rbacv1.RoleBindingList{},
		Store:        k.RoleBindings,
		Default:      setDefaults,
		Behaviour: builtin.Behaviour[rbacv1.RoleBinding]{
			Prepare:  func(_ context.Context, next, _ *rbacv1.RoleBinding) { setDefaults(next) },
			Validate: validateRoleBinding,
		},
		Columns:        bindingColumns("roleBinding", rbacv1.RoleBinding{}.SwaggerDoc()["roleRef"]),
		Cells:          func(b *rbacv1.RoleBinding) []any { return bindingCells(b, b.RoleRef, b.Subjects) },
		CreateOnUpdate: true,
	})
}

func (k *Kinds) serveClusterRoleBindings() error {
	setDefaults := func(b *rbacv1.ClusterRoleBinding) { defaultBinding(&b.RoleRef, b.Subjects) }
	return kinds.Serve(k.deps.Registry, catalog.Access, builtin.Kind[rbacv1.ClusterRoleBinding]{
		GroupVersion: rbacv1.SchemeGroupVersion,
		Names:        descriptor.Names{Plural: "clusterrolebindings", Singular: "clusterrolebinding"},
		List:         &rbacv1.ClusterRoleBindingList{},
		Store:        k.ClusterRoleBindings,
		Default:      setDefaults,
		Behaviour: builtin.Behaviour[rbacv1.ClusterRoleBinding]{
			Prepare:  func(_ context.Context, next, _ *rbacv1.ClusterRoleBinding) { setDefaults(next) },
			Validate: validateClusterRoleBinding,
		},
		Columns:        bindingColumns("clusterRoleBinding", rbacv1.ClusterRoleBinding{}.SwaggerDoc()["roleRef"]),
		Cells:          func(b *rbacv1.ClusterRoleBinding) []any { return bindingCells(b, b.RoleRef, b.Subjects) },
		CreateOnUpdate: true,
	})
}

func defaultBinding(role *rbacv1.RoleRef, subjects []rbacv1.Subject) {
	if role.APIGroup == "" {
		role.APIGroup = rbacv1.GroupName
	}
	for i, subject := range subjects {
		if subject.APIGroup == "" && (subject.Kind == rbacv1.UserKind || subject.Kind == rbacv1.GroupKind) {
			subjects[i].APIGroup = rbacv1.GroupName
		}
	}
}

func bindingColumns(kind, roleDescription string) []metav1.TableColumnDefinition {
	columns := []metav1.TableColumnDefinition{{Name: "Role", Type: "string", Description: roleDescription}, builtin.AgeColumn}
	for _, name := range []string{"Users", "Groups", "ServiceAccounts"} {
		columns = append(columns, metav1.TableColumnDefinition{
			Name: name, Type: "string", Priority: 1, Description: name + " in the " + kind,
		})
	}
	return columns
}

func bindingCells(binding metav1.Object, role rbacv1.RoleRef, subjects []rbacv1.Subject) []any {
	names := map[string][]string{}
	for _, subject := range subjects {
		if subject.Kind == rbacv1.ServiceAccountKind {
			subject.Name = subject.Namespace + "/" + subject.Name
		}
		names[subject.Kind] = append(names[subject.Kind], subject.Name)
	}
	cells := []any{role.Kind + "/" + role.Name, builtin.Age(binding)}
	for _, kind := range []string{rbacv1.UserKind, rbacv1.GroupKind, rbacv1.ServiceAccountKind} {
		cells = append(cells, strings.Join(names[kind], ", "))
	}
	return cells
}
