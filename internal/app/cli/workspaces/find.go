package workspaces

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// ErrNotFound means that a parent has confirmed that a workspace does not exist.
var ErrNotFound = errors.New("not found")

// Find resolves a target, and checks that the user may enter it. A first name
// that is no child of the current workspace may be an id, or the start of user:NAME.
func Find(ctx context.Context, c *client.Client, target string) (logicalcluster.Path, error) {
	path, err := Resolve(ctx, c, target)
	if err == nil {
		if err = probe(ctx, c, path); !client.IsHidden(err) {
			return path, err
		}
		err = explain(ctx, c, path, err)
	}
	if !IsAnchored(target) {
		if absolute, failure := Resolve(ctx, c, ":"+target); failure == nil && absolute != path && probe(ctx, c, absolute) == nil {
			return absolute, nil
		} else if failure == nil && absolute != path && absolute.Unaliased() != absolute && errors.Is(err, ErrNotFound) {
			return "", refused(absolute) // it names a home, and no child called "user"
		}
	}
	return "", err
}

// probe fails unless the workspace exists and lets the user in. Discovery alone does not
// show that, since system:masters get it for any id; but not every member may read the LogicalCluster.
func probe(ctx context.Context, c *client.Client, path logicalcluster.Path) error {
	if !logicalcluster.ID(path).IsSystem() {
		_, err := client.LogicalClusters.In(c, path).Get(ctx, core.LogicalClusterName)
		if _, mayBeMount := path.Parent(); !apierrors.IsForbidden(err) && (!mayBeMount || !apierrors.IsNotFound(err)) {
			return err
		}
	}
	return c.Request(http.MethodGet, path, "api").Do(ctx).Error()
}

// explain asks the parents why a workspace was refused: the server itself does not tell a missing one from a forbidden one.
func explain(ctx context.Context, c *client.Client, path logicalcluster.Path, refusal error) error {
	for missing := path; ; {
		parent, hasParent := missing.Parent()
		if !hasParent {
			break
		}
		workspace, err := client.Workspaces.In(c, parent).Get(ctx, Name(missing))
		switch {
		case err == nil && workspace.Spec.Mount != nil && missing == path:
			return fmt.Errorf("access to the mount %q denied: it takes the verb get on workspaces/proxy in %s, "+
				"and the target must let you in", path, parent)
		case err == nil && workspace.Spec.URL == "":
			return fmt.Errorf("workspace %q is not ready (%s): try again later", missing, reason(workspace))
		case err == nil && missing == path:
			return fmt.Errorf("access to workspace %q denied: ask its admin for the role system:kcp:workspace:access", path)
		case apierrors.IsNotFound(err) && probe(ctx, c, parent) == nil:
			return notFound(ctx, c, parent, missing)
		case err != nil && !client.IsHidden(err):
			return err
		}
		if err == nil {
			break
		}
		missing = parent
	}
	if apierrors.IsNotFound(refusal) {
		return fmt.Errorf("workspace %q not found: check the path, and that the kubeconfig is for a Coppice server", path)
	}
	return refused(path)
}

func refused(path logicalcluster.Path) error {
	return fmt.Errorf("workspace %q not found, or access to it denied: check the path, "+
		"or ask its admin for the role system:kcp:workspace:access", path)
}

// notFound suggests the nearest name among the parent's children, or its sibling of that very name.
func notFound(ctx context.Context, c *client.Client, parent, missing logicalcluster.Path) error {
	advice := "coppice ws tree :" + string(parent) + " lists those that exist"
	if above, ok := parent.Parent(); ok && probe(ctx, c, above.Join(Name(missing))) == nil {
		advice = fmt.Sprintf("did you mean %q?", ":"+above.Join(Name(missing)))
	}
	names, err := client.Workspaces.In(c, parent).Names(ctx)
	if err != nil && !client.IsHidden(err) {
		return err
	}
	slices.Sort(names)
	return fmt.Errorf("workspace %q %w%s", missing, ErrNotFound, client.DidYouMean(Name(missing), names, advice))
}

// Describe returns the Workspace at a path. Where the user can read none, that is its Outline.
func Describe(ctx context.Context, c *client.Client, path logicalcluster.Path) (*tenancy.Workspace, error) {
	if parent, ok := path.Parent(); ok {
		if workspace, err := client.Workspaces.In(c, parent).Get(ctx, Name(path)); !client.IsHidden(err) &&
			!apierrors.IsServiceUnavailable(err) {
			return workspace, err
		}
	}
	return Outline(c, path), nil
}

// Outline returns a Workspace with only a name and a URL.
func Outline(c *client.Client, path logicalcluster.Path) *tenancy.Workspace {
	workspace := &tenancy.Workspace{Spec: tenancy.WorkspaceSpec{URL: c.URL(path)}}
	workspace.SetGroupVersionKind(tenancy.SchemeGroupVersion.WithKind("Workspace"))
	workspace.Name = Name(path)
	return workspace
}

// Name returns the last name in a path.
func Name(path logicalcluster.Path) string {
	return string(path[strings.LastIndexByte(string(path), ':')+1:])
}

// TypeName returns a type as in root:universal, or "" for none.
func TypeName(reference *tenancy.WorkspaceTypeReference) string {
	if reference == nil {
		return ""
	}
	return strings.TrimPrefix(reference.Path+":"+reference.Name, ":")
}

func reason(workspace *tenancy.Workspace) string {
	return client.WhyNotReady(workspace.Status.Conditions, string(workspace.Status.Phase))
}
