// Package access makes credentials that open one workspace for a while.
//
// Start with Request in access.go.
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

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/kube/roles"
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
	// Renewed means that the binding was there before.
	Renewed bool
}

// Issue creates a binding, an account that the binding owns, and a token. If it fails, it leaves none of them.
// If it has made that binding before, it issues another token.
func (r Request) Issue(ctx context.Context, c *client.Client, path logicalcluster.Path) (*Grant, error) {
	if r.Life < shortestLife {
		return nil, fmt.Errorf("a token cannot expire after %s: give --expires 10m or more", r.Life)
	}
	if err := r.CheckRole(ctx, c, path); err != nil {
		return nil, err
	}
	i := r.issuerIn(c, path)
	if r.Name != "" {
		// Whoever may only create bindings can still make a new one.
		switch binding, err := i.bindings.Get(ctx, r.Name); {
		case err == nil:
			return i.renew(ctx, binding)
		case !client.IsHidden(err):
			return nil, err
		}
	}
	return i.create(ctx)
}

// issuer carries out one Request in one workspace.
type issuer struct {
	Request
	bindingKind string
	// The two kinds of binding have one form.
	bindings client.Objects[rbacv1.RoleBinding]
	accounts client.Objects[corev1.ServiceAccount]
	subject  rbacv1.Subject
}

func (r Request) issuerIn(c *client.Client, path logicalcluster.Path) issuer {
	r.Name = cmp.Or(r.Name, "kubeconfig-"+rand.String(8))
	kind, resource := "ClusterRoleBinding", "clusterrolebindings"
	if r.Namespace != "" {
		kind, resource = "RoleBinding", "rolebindings"
	}
	subject := rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: cmp.Or(r.Namespace, metav1.NamespaceDefault), Name: r.Name}
	return issuer{
		Request: r, bindingKind: kind, subject: subject,
		bindings: client.Resource[rbacv1.RoleBinding](rbacv1.SchemeGroupVersion.WithResource(resource)).In(c, path).Namespace(r.Namespace),
		accounts: client.ServiceAccounts.In(c, path).Namespace(subject.Namespace),
	}
}

func (i issuer) metadata() metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: i.Name, Labels: map[string]string{Label: "true"}}
}

func (i issuer) role() rbacv1.RoleRef {
	return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: i.ClusterRole}
}

func (i issuer) create(ctx context.Context) (*Grant, error) {
	// An account of that name must not get the role, even for a moment.
	if _, err := i.accounts.DryRun(true).Create(ctx, &corev1.ServiceAccount{ObjectMeta: i.metadata()}); err != nil {
		return nil, adviseOnName(err)
	}
	binding := &rbacv1.RoleBinding{ObjectMeta: i.metadata(), RoleRef: i.role(), Subjects: []rbacv1.Subject{i.subject}}
	noteExpiry(binding, time.Now().Add(i.Life))
	binding, err := i.bindings.Create(ctx, binding)
	if err != nil {
		return nil, adviseOnName(err)
	}
	var grant *Grant
	if err = i.createAccount(ctx, binding); err == nil {
		grant, err = i.newToken(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, i.bindings.Delete(context.WithoutCancel(ctx), binding.Name))
	}
	return grant, nil
}

// renew takes only what create has made, for the same role: any other account may have rights that were not asked for.
func (i issuer) renew(ctx context.Context, binding *rbacv1.RoleBinding) (*Grant, error) {
	switch {
	case binding.Labels[Label] == "" || !slices.Contains(binding.Subjects, i.subject):
		return nil, fmt.Errorf("the %s %q already exists, and is not that of a kubeconfig: choose another --name", i.bindingKind, i.Name)
	case binding.DeletionTimestamp != nil:
		return nil, fmt.Errorf("the %s %q is being deleted: try again when it has gone", i.bindingKind, i.Name)
	case binding.RoleRef != i.role():
		return nil, fmt.Errorf("the kubeconfig %q has the role %s: give that role to renew it, or choose another --name",
			i.Name, binding.RoleRef.Name)
	}
	account, err := i.accounts.Find(ctx, i.Name)
	switch {
	case err != nil:
	case account == nil:
		err = i.createAccount(ctx, binding)
	case !slices.ContainsFunc(account.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == binding.UID }):
		err = fmt.Errorf("the service account %q is not that of the kubeconfig: choose another --name", i.Name)
	}
	if err != nil {
		return nil, err
	}
	grant, err := i.newToken(ctx)
	if err != nil {
		return nil, err
	}
	grant.Renewed = true
	if noteExpiry(binding, grant.Expires) {
		if _, err := i.bindings.Update(ctx, i.Name, binding); err != nil {
			return nil, fmt.Errorf("cannot note the new expiry: %w", err)
		}
	}
	return grant, nil
}

// noteExpiry keeps the latest expiry of a binding's tokens, and reports whether that has changed.
func noteExpiry(binding *rbacv1.RoleBinding, expires time.Time) bool {
	date := expires.UTC().Format(time.RFC3339)
	later := date > binding.Annotations[expiresAnnotation]
	if later {
		metav1.SetMetaDataAnnotation(&binding.ObjectMeta, expiresAnnotation, date)
	}
	return later
}

func (i issuer) createAccount(ctx context.Context, owner *rbacv1.RoleBinding) error {
	account := &corev1.ServiceAccount{ObjectMeta: i.metadata()}
	account.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: i.bindingKind, Name: owner.Name, UID: owner.UID},
	}
	_, err := i.accounts.Create(ctx, account)
	return err
}

func (i issuer) newToken(ctx context.Context) (*Grant, error) {
	issued, err := client.Send(ctx, i.accounts.Request(http.MethodPost).Name(i.Name).SubResource("token"),
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(i.Life.Seconds()))}})
	if err != nil {
		return nil, err
	}
	if granted := time.Duration(ptr.Deref(issued.Spec.ExpirationSeconds, 0)) * time.Second; granted < i.Life.Truncate(time.Second) {
		return nil, fmt.Errorf("this server's tokens last at most %s: give a shorter --expires, "+
			"or ask its operator to raise --service-account-max-token-expiration", granted)
	}
	return &Grant{
		Token: issued.Status.Token, Expires: issued.Status.ExpirationTimestamp.Time, Name: i.Name, BindingKind: i.bindingKind,
	}, nil
}

func adviseOnName(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("%w: choose another --name", err)
	}
	return err
}

// Roles returns the names of the ClusterRoles that a workspace can bind.
func Roles(ctx context.Context, c *client.Client, path logicalcluster.Path) ([]string, error) {
	own, err := client.ClusterRoles.In(c, path).Names(ctx)
	return append(roles.SharedRoleNames(), own...), err
}

// CheckRole catches a typo, which RBAC would take for a role that is yet to come.
func (r Request) CheckRole(ctx context.Context, c *client.Client, path logicalcluster.Path) error {
	names, err := Roles(ctx, c, path)
	switch {
	case slices.Contains(names, r.ClusterRole), apierrors.IsForbidden(err): // the server will decide
		return nil
	case err != nil:
		return err
	}
	return fmt.Errorf("ClusterRole %q not found in %s%s", r.ClusterRole, path,
		client.DidYouMean(r.ClusterRole, names, "create it first, or use view, edit or admin"))
}
