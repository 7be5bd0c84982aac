// Package grants lets users and groups into a workspace with a role, and takes that back.
//
// Start with Change in grants.go. each.go repeats a change in many workspaces.
package grants

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/coppice-dev/coppice/internal/app/cli/access"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

const (
	// Label marks the bindings that Give creates.
	Label = "coppice.dev/grant"
	// AccessRole lets its subjects enter a workspace.
	AccessRole = "system:kcp:workspace:access"
	// AdminRole includes that.
	AdminRole = "cluster-admin"
)

// Change concerns one ClusterRole, or for Take all roles if Role is empty.
type Change struct {
	Role     string
	Subjects []rbacv1.Subject
	// Namespace limits the role to one namespace, if it is not empty.
	Namespace string
	DryRun    bool
}

// The two kinds of binding have one form.
var (
	clusterBindings   = client.Resource[rbacv1.RoleBinding](rbacv1.SchemeGroupVersion.WithResource("clusterrolebindings"))
	namespaceBindings = client.Resource[rbacv1.RoleBinding](rbacv1.SchemeGroupVersion.WithResource("rolebindings"))
)

func (c Change) bindings(to *client.Client, path logicalcluster.Path, namespace string) client.Objects[rbacv1.RoleBinding] {
	if namespace == "" {
		return clusterBindings.In(to, path).DryRun(c.DryRun)
	}
	return namespaceBindings.In(to, path).Namespace(namespace).DryRun(c.DryRun)
}

func describe(subject rbacv1.Subject) string {
	return fmt.Sprintf("%s %q", strings.ToLower(subject.Kind), subject.Name)
}

func describeRole(role, namespace string) string {
	if namespace == "" {
		return strconv.Quote(role)
	}
	return fmt.Sprintf("%q in namespace %s", role, namespace)
}

func isSame(a, b rbacv1.Subject) bool { return a.Kind == b.Kind && a.Name == b.Name }

// Give binds the role and lets the subjects in. It returns a line for each, also for those before an error.
func (c Change) Give(ctx context.Context, to *client.Client, path logicalcluster.Path) (done []string, _ error) {
	if err := (access.Request{ClusterRole: c.Role}).CheckRole(ctx, to, path); err != nil {
		return nil, err
	}
	for _, subject := range c.Subjects {
		// The role comes first, since it is what the caller may lack the right to give.
		created, err := bind(ctx, c.bindings(to, path, c.Namespace), c.Role, subject)
		if err == nil && (c.Namespace != "" || c.Role != AdminRole && c.Role != AccessRole) {
			var entered bool
			entered, err = bind(ctx, c.bindings(to, path, ""), AccessRole, subject)
			created = created || entered
		}
		if err != nil {
			return done, err
		}
		verb := "already has"
		if created {
			verb = "gets"
		}
		done = append(done, fmt.Sprintf("%s %s %s", describe(subject), verb, describeRole(c.Role, c.Namespace)))
	}
	return done, nil
}

var unfitForNames = regexp.MustCompile(`[^a-z0-9]+`)

// bindingName is the same each time, so that granting twice makes one binding.
func bindingName(role string, subject rbacv1.Subject) string {
	words := subject.Name + "-" + role[strings.LastIndexByte(role, ':')+1:]
	words = unfitForNames.ReplaceAllString(strings.ToLower(words), "-")
	sum := sha256.Sum256([]byte(role + "\x00" + subject.Kind + "\x00" + subject.Name))
	return strings.TrimPrefix(fmt.Sprintf("%s-%x", strings.Trim(words[:min(len(words), 50)], "-"), sum[:4]), "-")
}

func bind(ctx context.Context, in client.Objects[rbacv1.RoleBinding], role string, subject rbacv1.Subject) (created bool, _ error) {
	binding := &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: bindingName(role, subject), Labels: map[string]string{Label: "true"}},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
		Subjects:   []rbacv1.Subject{subject},
	}
	if _, err := in.Create(ctx, binding); !apierrors.IsAlreadyExists(err) {
		return err == nil, err
	}
	existing, err := in.Get(ctx, binding.Name)
	if err != nil {
		return false, err
	}
	if existing.RoleRef != binding.RoleRef || existing.DeletionTimestamp != nil ||
		!slices.ContainsFunc(existing.Subjects, func(other rbacv1.Subject) bool { return isSame(subject, other) }) {
		return false, fmt.Errorf("%s is in the way, and does not grant this: delete it first", in.Describe(binding.Name))
	}
	return false, nil
}

// Take removes the subjects from the role's bindings, whoever has made those. It returns a line for each removal.
func (c Change) Take(ctx context.Context, from *client.Client, path logicalcluster.Path) (done []string, _ error) {
	for _, subject := range c.Subjects {
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
			namespaced, errNamespaced := namespaceBindings.In(from, path).List(ctx)
			wide, err := clusterBindings.In(from, path).List(ctx)
			if err = cmp.Or(err, errNamespaced); err != nil {
				return err
			}
			for _, binding := range c.plan(slices.Concat(namespaced, wide), subject) {
				if err := c.leave(ctx, c.bindings(from, path, binding.Namespace), binding, subject); err != nil {
					return err
				}
				done = append(done, fmt.Sprintf("%s loses %s (binding %q)",
					describe(subject), describeRole(binding.RoleRef.Name, binding.Namespace), binding.Name))
			}
			return nil
		})
		if err != nil {
			return done, err
		}
	}
	return done, nil
}

// plan returns the bindings that the subject has to leave. The entry that Give has added goes with the last role.
func (c Change) plan(all []*rbacv1.RoleBinding, subject rbacv1.Subject) []*rbacv1.RoleBinding {
	var leaving, staying []*rbacv1.RoleBinding
	for _, binding := range all {
		switch {
		case !slices.ContainsFunc(binding.Subjects, func(other rbacv1.Subject) bool { return isSame(subject, other) }):
		case (c.Role == "" || binding.RoleRef.Name == c.Role) && (c.Namespace == "" || binding.Namespace == c.Namespace):
			leaving = append(leaving, binding)
		default:
			staying = append(staying, binding)
		}
	}
	if len(leaving) > 0 && len(staying) == 1 && staying[0].Name == bindingName(AccessRole, subject) {
		leaving = append(leaving, staying...)
	}
	// Those who take their own rights need them to the end.
	rank := map[string]int{AccessRole: 1, AdminRole: 2}
	slices.SortStableFunc(leaving, func(a, b *rbacv1.RoleBinding) int { return rank[a.RoleRef.Name] - rank[b.RoleRef.Name] })
	return leaving
}

// leave deletes a binding that has no other subject, unless that has changed meanwhile. One with finalizers would go on granting.
func (c Change) leave(
	ctx context.Context, in client.Objects[rbacv1.RoleBinding], binding *rbacv1.RoleBinding, subject rbacv1.Subject,
) error {
	binding.Subjects = slices.DeleteFunc(binding.Subjects, func(other rbacv1.Subject) bool { return isSame(subject, other) })
	if len(binding.Subjects) > 0 || len(binding.Finalizers) > 0 {
		_, err := in.Update(ctx, binding.Name, binding)
		return err
	}
	options := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &binding.ResourceVersion}}
	if c.DryRun {
		options.DryRun = []string{metav1.DryRunAll} // with a body, the server does not look at the URL's
	}
	_, err := client.Send(ctx, in.Request(http.MethodDelete).Name(binding.Name), options)
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
