// Package access makes credentials that open one workspace for a while.
package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/utils/ptr"

	"github.com/coppice-dev/coppice/internal/cli/client"
	"github.com/coppice-dev/coppice/internal/kinds/rbac"
	"github.com/coppice-dev/coppice/internal/logical"
)

const (
	// Label marks what Issue creates.
	Label = "coppice.dev/kubeconfig"
	// expiresAnnotation is for people who tidy up. The token itself decides.
	expiresAnnotation = "coppice.dev/expires"
	shortestLife      = 10 * time.Minute
)

// Request describes a service account with one role.
type Request struct {
	// Name is that of the account and of its binding. Without it they get a random one.
	Name        string
	ClusterRole string
	// Namespace limits the role to one namespace, if it is not empty.
	Namespace string
	Life      time.Duration
}

// Grant is an issued token. Deleting its binding revokes it.
type Grant struct {
	Token             string
	Expires           time.Time
	Name, BindingKind string
}

// Issue creates a binding, an account that the binding owns, and a token. If it fails, it leaves none of them.
func (r Request) Issue(ctx context.Context, c *client.Client, path logical.Path) (*Grant, error) {
	if r.Life < shortestLife {
		return nil, fmt.Errorf("a token cannot expire after %s: give --expires 10m or more", r.Life)
	}
	if err := r.checkRole(ctx, c, path); err != nil {
		return nil, err
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{
		Name: cmp.Or(r.Name, "kubeconfig-"+rand.String(8)), Labels: map[string]string{Label: "true"},
		Annotations: map[string]string{expiresAnnotation: time.Now().Add(r.Life).UTC().Format(time.RFC3339)},
	}}
	namespace := cmp.Or(r.Namespace, metav1.NamespaceDefault)
	grant, resource := &Grant{Name: account.Name, BindingKind: "ClusterRoleBinding"}, "clusterrolebindings"
	if r.Namespace != "" {
		grant.BindingKind, resource = "RoleBinding", "rolebindings"
	}
	bindings := client.Resource[rbacv1.RoleBinding](rbacv1.SchemeGroupVersion.WithResource(resource)).In(c, path).Namespace(r.Namespace) // the two kinds have one form
	accounts := client.ServiceAccounts.In(c, path).Namespace(namespace)

	// An account of that name must not get the role, even for a moment.
	if _, err := accounts.DryRun(true).Create(ctx, account); err != nil {
		return nil, adviseOnName(err)
	}
	binding, err := bindings.Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: account.ObjectMeta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: r.ClusterRole},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: account.Name}},
	})
	if err != nil {
		return nil, adviseOnName(err)
	}
	account.OwnerReferences = []metav1.OwnerReference{{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: grant.BindingKind, Name: binding.Name, UID: binding.UID}}
	if grant.Token, grant.Expires, err = r.newToken(ctx, accounts, account); err != nil {
		return nil, errors.Join(err, bindings.Delete(context.WithoutCancel(ctx), binding.Name))
	}
	return grant, nil
}

func (r Request) newToken(ctx context.Context, accounts client.Objects[corev1.ServiceAccount], account *corev1.ServiceAccount) (string, time.Time, error) {
	if _, err := accounts.Create(ctx, account); err != nil {
		return "", time.Time{}, err
	}
	issued, err := client.Send(ctx, accounts.Request(http.MethodPost).Name(account.Name).SubResource("token"),
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(r.Life.Seconds()))}})
	if err != nil {
		return "", time.Time{}, err
	}
	if granted := time.Duration(ptr.Deref(issued.Spec.ExpirationSeconds, 0)) * time.Second; granted < r.Life.Truncate(time.Second) {
		return "", time.Time{}, fmt.Errorf("this server's tokens last at most %s: give a shorter --expires, or ask its operator to raise --service-account-max-token-expiration", granted)
	}
	return issued.Status.Token, issued.Status.ExpirationTimestamp.Time, nil
}

func adviseOnName(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("%w: choose another --name", err)
	}
	return err
}

// Roles returns the names of the ClusterRoles that a workspace can bind.
func Roles(ctx context.Context, c *client.Client, path logical.Path) ([]string, error) {
	own, err := client.ClusterRoles.In(c, path).Names(ctx)
	return append(rbac.SharedRoleNames(), own...), err
}

// checkRole catches a typo, which RBAC would take for a role that is yet to come.
func (r Request) checkRole(ctx context.Context, c *client.Client, path logical.Path) error {
	names, err := Roles(ctx, c, path)
	switch {
	case slices.Contains(names, r.ClusterRole), apierrors.IsForbidden(err): // the server will decide
		return nil
	case err != nil:
		return err
	}
	return fmt.Errorf("ClusterRole %q not found in %s%s", r.ClusterRole, path, client.DidYouMean(r.ClusterRole, names, "create it first, or use view, edit or admin"))
}
