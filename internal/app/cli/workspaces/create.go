package workspaces

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// Request describes a workspace to create.
type Request struct {
	Name string
	// Type is a name or PATH:NAME, and Location a label selector for shards. Both may be empty.
	Type, Location string
	Labels         map[string]string
	// IgnoreExisting settles for a workspace of that name and type.
	IgnoreExisting bool
	Timeout        time.Duration
	// Fill, if set, creates the workspace with its content.
	Fill func(ctx context.Context, parent logicalcluster.Path, wanted *tenancy.Workspace) error
}

// Create returns the workspace once it is ready, and whether it is new.
func (r Request) Create(
	ctx context.Context, c *client.Client, parent logicalcluster.Path,
) (workspace *tenancy.Workspace, created bool, err error) {
	wanted, err := r.workspace()
	if err != nil {
		return nil, false, err
	}
	children, path := client.Workspaces.In(c, parent), parent.Join(r.Name)
	if r.Fill == nil {
		workspace, err = children.Create(ctx, wanted)
	} else {
		workspace, err = wanted, r.Fill(ctx, parent, wanted)
	}
	created = err == nil
	switch {
	case apierrors.IsAlreadyExists(err) && r.IgnoreExisting:
		if workspace, err = children.Get(ctx, r.Name); err == nil && !hasType(workspace, wanted.Spec.Type) {
			err = fmt.Errorf("workspace %q exists, but has the type %s: leave --type out, or choose another name",
				path, TypeName(workspace.Spec.Type))
		}
	case apierrors.IsAlreadyExists(err):
		err = fmt.Errorf("workspace %q already exists: choose another name, or add --ignore-existing", path)
	case err != nil && r.Type != "":
		err = explainType(ctx, c, parent, r.Type, err)
	}
	if err != nil {
		return nil, false, err
	}
	workspace, err = AwaitReady(ctx, c, parent, workspace, r.Timeout)
	return workspace, created, err
}

// AwaitReady takes a child as it was last seen, or one with only its name.
func AwaitReady(
	ctx context.Context, c *client.Client, parent logicalcluster.Path, workspace *tenancy.Workspace, timeout time.Duration,
) (*tenancy.Workspace, error) {
	children, path := client.Workspaces.In(c, parent), parent.Join(workspace.Name)
	err := c.Await(ctx, fmt.Sprintf("workspace %q to be ready", path), timeout, func() (_ string, err error) {
		if workspace.Status.Phase != core.PhaseReady {
			if workspace, err = children.Get(ctx, workspace.Name); err != nil {
				return "", err
			}
		}
		switch {
		case workspace.DeletionTimestamp != nil:
			return "", fmt.Errorf("workspace %q is being deleted: try again when it has gone", path)
		case workspace.Status.Phase != core.PhaseReady:
			return reason(workspace), nil
		}
		return "", nil
	})
	return workspace, err
}

func (r Request) workspace() (*tenancy.Workspace, error) {
	if !logicalcluster.ValidName(r.Name) {
		return nil, fmt.Errorf("%.200q cannot name a workspace: use at most 63 lower-case letters, "+
			"digits and hyphens, and --workspace for its parent", r.Name)
	}
	workspace := &tenancy.Workspace{ObjectMeta: metav1.ObjectMeta{Name: r.Name, Labels: r.Labels}}
	workspace.SetGroupVersionKind(tenancy.SchemeGroupVersion.WithKind("Workspace"))
	if r.Type != "" {
		path, name := SplitReference(strings.ToLower(r.Type))
		workspace.Spec.Type = &tenancy.WorkspaceTypeReference{Path: strings.TrimPrefix(path, ":"), Name: name}
	}
	if r.Location != "" {
		selector, err := metav1.ParseToLabelSelector(r.Location)
		if err != nil {
			return nil, fmt.Errorf("--location-selector: %w: write it as in region=eu", err)
		}
		workspace.Spec.Location = &tenancy.WorkspaceLocation{Selector: selector}
	}
	return workspace, nil
}

// SplitReference splits PATH:NAME at its last colon. The path is empty if there is none.
func SplitReference(reference string) (path, name string) {
	i := strings.LastIndexByte(reference, ':')
	return reference[:max(i, 0)], reference[i+1:]
}

func hasType(workspace *tenancy.Workspace, wanted *tenancy.WorkspaceTypeReference) bool {
	actual := workspace.Spec.Type
	return wanted == nil || actual != nil && actual.Name == wanted.Name && (wanted.Path == "" || actual.Path == wanted.Path)
}

// Types returns the names that --type can take for a child of parent: those
// of the types in it and above it, bare and with their paths, as far as the user may list them.
func Types(ctx context.Context, c *client.Client, parent logicalcluster.Path) (names []string, err error) {
	var places []logicalcluster.Path
	for path, more := parent, true; more && path != root; path, more = path.Parent() {
		places = append(places, path)
	}
	for _, path := range append(places, root) {
		found, err := client.WorkspaceTypes.In(c, path).Names(ctx)
		if err != nil && !client.IsHidden(err) {
			return nil, err
		}
		for _, name := range found {
			names = append(names, name, string(path.Join(name)))
		}
	}
	return names, nil
}

// explainType adds a suggestion to a refusal that may be due to a mistyped type.
func explainType(ctx context.Context, c *client.Client, parent logicalcluster.Path, typed string, refusal error) error {
	if !apierrors.IsForbidden(refusal) {
		return refusal
	}
	names, err := Types(ctx, c, parent)
	if err != nil || slices.Contains(names, strings.ToLower(typed)) {
		return refusal
	}
	return fmt.Errorf("%w%s", refusal, client.DidYouMean(typed, names, "kubectl get workspacetypes lists the types of a workspace"))
}
