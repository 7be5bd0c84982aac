package connections

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

const (
	// Label is on all that Connect creates, with the name of the connection.
	Label = "coppice.dev/connection"
	// tokenLife is what is asked for. The server may shorten it.
	tokenLife = 24 * time.Hour
)

// account is a service account that can enter its workspace and renew its own token. Its five objects share one name.
type account struct {
	connection, name string
	accounts         client.Objects[corev1.ServiceAccount]
	clusterRoles     client.Objects[rbacv1.ClusterRole]
	roles            client.Objects[rbacv1.Role]
	// The two kinds of binding have one form.
	clusterBindings, bindings client.Objects[rbacv1.RoleBinding]
}

func accountOf(c *client.Client, path logicalcluster.Path, connection string) account {
	const namespace = metav1.NamespaceDefault
	rbac := rbacv1.SchemeGroupVersion.WithResource
	return account{
		connection: connection, name: "coppice-agent-" + connection,
		accounts:        client.ServiceAccounts.In(c, path).Namespace(namespace),
		clusterRoles:    client.ClusterRoles.In(c, path),
		roles:           client.Resource[rbacv1.Role](rbac("roles")).In(c, path).Namespace(namespace),
		clusterBindings: client.Resource[rbacv1.RoleBinding](rbac("clusterrolebindings")).In(c, path),
		bindings:        client.Resource[rbacv1.RoleBinding](rbac("rolebindings")).In(c, path).Namespace(namespace),
	}
}

// undo holds the deletions that take back what a command has created so far.
type undo []func(context.Context) error

func (u undo) run(ctx context.Context) (err error) {
	for _, remove := range slices.Backward(u) {
		err = errors.Join(err, remove(context.WithoutCancel(ctx)))
	}
	return err
}

// ensure makes the account with these further rules. The annotations go on its ClusterRole, which is made first and deleted last.
// The bindings come at the end, so that nobody else's account or role is bound even for a moment.
func (a account) ensure(ctx context.Context, u *undo, annotations map[string]string, rules []rbacv1.PolicyRule) error {
	err := put(ctx, a, u, a.clusterRoles, func(role *rbacv1.ClusterRole) {
		role.Rules = append([]rbacv1.PolicyRule{{Verbs: []string{"access"}, NonResourceURLs: []string{"/"}}}, rules...)
		for key, value := range annotations {
			metav1.SetMetaDataAnnotation(&role.ObjectMeta, key, value)
		}
	})
	if err != nil {
		return err
	}
	// In a ClusterRole this would hold for accounts of that name in every namespace.
	err = put(ctx, a, u, a.roles, func(role *rbacv1.Role) {
		role.Rules = []rbacv1.PolicyRule{rule("", "serviceaccounts/token", a.name, "create")}
	})
	if err != nil {
		return err
	}
	if err := put(ctx, a, u, a.accounts, func(*corev1.ServiceAccount) {}); err != nil {
		return err
	}
	if err := put(ctx, a, u, a.bindings, a.bind("Role")); err != nil {
		return err
	}
	return put(ctx, a, u, a.clusterBindings, a.bind("ClusterRole"))
}

func (a account) bind(kind string) func(*rbacv1.RoleBinding) {
	return func(binding *rbacv1.RoleBinding) {
		binding.RoleRef = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: a.name}
		binding.Subjects = []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceDefault, Name: a.name}}
	}
}

// rule is for all objects of the resource if the name is empty.
func rule(group, resource, name string, verbs ...string) rbacv1.PolicyRule {
	r := rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
	if name != "" {
		r.ResourceNames = []string{name}
	}
	return r
}

func (a account) newToken(ctx context.Context) (*authenticationv1.TokenRequest, error) {
	return client.Send(ctx, a.accounts.Request(http.MethodPost).Name(a.name).SubResource("token"),
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLife.Seconds()))}})
}

// revoke deletes all but the ClusterRole, which then grants nothing.
func (a account) revoke(ctx context.Context) error {
	return errors.Join(
		remove(ctx, a, a.clusterBindings), remove(ctx, a, a.bindings), remove(ctx, a, a.accounts), remove(ctx, a, a.roles))
}

type object[T any] interface {
	*T
	metav1.Object
}

func (a account) owns(o metav1.Object) bool { return o.GetLabels()[Label] == a.connection }

// put creates or updates one of the account's objects, and refuses one that is not the account's.
func put[T any, P object[T]](ctx context.Context, a account, u *undo, objects client.Objects[T], fill func(P)) error {
	found, err := objects.Find(ctx, a.name)
	switch {
	case err != nil:
		return err
	case found == nil:
		created := P(new(T))
		created.SetName(a.name)
		created.SetLabels(map[string]string{Label: a.connection})
		fill(created)
		if _, err = objects.Create(ctx, created); err == nil {
			*u = append(*u, func(ctx context.Context) error { return objects.Delete(ctx, a.name) })
		}
		return err
	case !a.owns(P(found)):
		return fmt.Errorf("%s already exists, and coppice connect did not make it: choose another name for the connection",
			objects.Describe(a.name))
	case P(found).GetDeletionTimestamp() != nil:
		return fmt.Errorf("%s is being deleted: try again when it has gone", objects.Describe(a.name))
	}
	fill(found)
	_, err = objects.Update(ctx, a.name, found)
	return err
}

// remove deletes one of the account's objects, and leaves one that is not the account's.
func remove[T any, P object[T]](ctx context.Context, a account, objects client.Objects[T]) error {
	found, err := objects.Find(ctx, a.name)
	if err != nil || found == nil || !a.owns(P(found)) {
		return err
	}
	return objects.Delete(ctx, a.name)
}
