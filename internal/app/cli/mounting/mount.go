package mounting

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	mountsv1alpha1 "github.com/coppice-dev/coppice/apis/mounts/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

var (
	clusterMounts = client.Resource[mountsv1alpha1.ClusterMount](mountsv1alpha1.SchemeGroupVersion.WithResource("clustermounts"))
	namespaces    = client.Resource[corev1.Namespace](corev1.SchemeGroupVersion.WithResource("namespaces"))
	secrets       = client.Resource[corev1.Secret](corev1.SchemeGroupVersion.WithResource("secrets"))
)

// Request describes a mount.
type Request struct {
	Name string
	*Target
	// Replace gives a mount that exists the new target.
	Replace bool
}

// Mount makes the Workspace, and the Secret and the ClusterMount that it owns. If the target does not work, that is undone.
func (r Request) Mount(ctx context.Context, c *client.Client, parent logicalcluster.Path) error {
	if !logicalcluster.ValidName(r.Name) {
		return fmt.Errorf("%.200q cannot name a mount: use at most 63 lower-case letters, digits and hyphens", r.Name)
	}
	children, path := client.Workspaces.In(c, parent), parent.Join(r.Name)
	wanted := &tenancy.Workspace{ObjectMeta: metav1.ObjectMeta{Name: r.Name}, Spec: tenancy.WorkspaceSpec{Mount: &tenancy.Mount{
		Ref: tenancy.MountReference{APIVersion: mountsv1alpha1.SchemeGroupVersion.String(), Kind: mountsv1alpha1.Kind, Name: r.Name},
	}}}
	wanted.SetGroupVersionKind(tenancy.SchemeGroupVersion.WithKind("Workspace"))
	workspace, err := children.Create(ctx, wanted)
	created := err == nil
	if apierrors.IsAlreadyExists(err) {
		switch workspace, err = children.Get(ctx, r.Name); {
		case err != nil:
		case !ptr.Equal(workspace.Spec.Mount, wanted.Spec.Mount):
			err = fmt.Errorf("workspace %q already exists: choose another name", path)
		case !r.Replace:
			err = fmt.Errorf("%q is mounted already: add --replace to give it this target and credential", path)
		}
	}
	if err != nil {
		return err
	}
	former, err := present(ctx, c, parent, r.Name)
	if err == nil {
		err = r.fill(ctx, c, parent, workspace)
	}
	if err == nil {
		err = try(ctx, c, parent, r.Name)
	}
	switch ctx := context.WithoutCancel(ctx); {
	case err != nil && created:
		return errors.Join(err, children.Delete(ctx, r.Name))
	case err != nil && former != nil:
		r.Target = former
		return errors.Join(err, r.fill(ctx, c, parent, workspace))
	}
	return err
}

// present returns the target that a mount has, or nil.
func present(ctx context.Context, c *client.Client, parent logicalcluster.Path, name string) (*Target, error) {
	mount, errMount := clusterMounts.In(c, parent).Find(ctx, name)
	secret, errSecret := secrets.In(c, parent).Namespace(mountsv1alpha1.CredentialNamespace).Find(ctx, name)
	if mount == nil || secret == nil {
		return nil, cmp.Or(errMount, errSecret)
	}
	return &Target{mount.Spec, secret.Data}, nil
}

func (r Request) fill(ctx context.Context, c *client.Client, parent logicalcluster.Path, owner *tenancy.Workspace) error {
	meta := metav1.ObjectMeta{Name: r.Name, OwnerReferences: []metav1.OwnerReference{
		{APIVersion: tenancy.SchemeGroupVersion.String(), Kind: "Workspace", Name: owner.Name, UID: owner.UID},
	}}
	mount := &mountsv1alpha1.ClusterMount{ObjectMeta: meta, Spec: r.Spec}
	mount.SetGroupVersionKind(mountsv1alpha1.SchemeGroupVersion.WithKind(mountsv1alpha1.Kind))
	// A refusal must come before a credential that works has been replaced.
	if err := put(ctx, clusterMounts.In(c, parent).DryRun(true), mount); err != nil {
		return err
	}
	_, err := namespaces.In(c, parent).Create(ctx,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: mountsv1alpha1.CredentialNamespace}})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	err = put(ctx, secrets.In(c, parent).Namespace(mountsv1alpha1.CredentialNamespace),
		&corev1.Secret{ObjectMeta: meta, Data: r.Credential})
	if err != nil {
		return err
	}
	return put(ctx, clusterMounts.In(c, parent), mount)
}

// put creates an object, or replaces one that belongs to a Workspace of its name: a former one's may not have been collected yet.
func put[T any, P interface {
	*T
	metav1.Object
}](ctx context.Context, all client.Objects[T], wanted P) error {
	name := wanted.GetName()
	existing, err := all.Find(ctx, name)
	switch {
	case err != nil:
	case existing == nil:
		wanted.SetResourceVersion("")
		_, err = all.Create(ctx, wanted)
	case !slices.ContainsFunc(P(existing).GetOwnerReferences(),
		func(o metav1.OwnerReference) bool { return o.Kind == "Workspace" && o.Name == name }):
		err = fmt.Errorf("%s exists, and was not made by this command: delete it, or choose another name", all.Describe(name))
	default:
		wanted.SetResourceVersion(P(existing).GetResourceVersion())
		_, err = all.Update(ctx, name, wanted)
	}
	return err
}

// try sends a request through the mount. A refusal is an answer too: the caller may not have been granted anything yet.
func try(ctx context.Context, c *client.Client, parent logicalcluster.Path, name string) error {
	err := c.Await(ctx, fmt.Sprintf("the mount %q to be ready", name), time.Minute, func() (string, error) {
		workspace, err := client.Workspaces.In(c, parent).Get(ctx, name)
		if err != nil || workspace.Status.Phase == core.PhaseReady {
			return "", err
		}
		return client.WhyNotReady(workspace.Status.Conditions, string(workspace.Status.Phase)), nil
	})
	if err != nil {
		return err
	}
	err = c.Request(http.MethodGet, parent.Join(name), "api").MaxRetries(0).Do(ctx).Error()
	if apierrors.IsForbidden(err) {
		c.Say("The mount refuses you so far: %v", err)
		return nil
	}
	return err
}
