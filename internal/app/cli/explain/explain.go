// Package explain says why a workspace is not ready, or not gone, from what its user may read.
//
// Start with Workspace.
package explain

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// A deletion is followed into shownChildren children of each workspace, and into mostVisits in all.
const shownChildren, mostVisits = 5, 25

// Explanation is the state of one workspace.
type Explanation struct {
	Path logicalcluster.Path `json:"path"`
	// Phase is Terminating for any workspace whose deletion has been asked for, until its content is being deleted.
	Phase core.Phase `json:"phase"`
	// Since is when it was created, or its deletion was asked for.
	Since  time.Time `json:"since"`
	Causes []Cause   `json:"causes,omitempty"`
}

// Cause is one thing that a workspace waits for.
type Cause struct {
	// In is the workspace itself, or one below it.
	In     logicalcluster.Path `json:"in"`
	What   string              `json:"what"`
	Remedy string              `json:"remedy,omitempty"`
}

// Ready reports whether there is nothing to explain.
func (e *Explanation) Ready() bool { return e.Phase == core.PhaseReady }

// Workspace reads the Workspace in the parent and the LogicalCluster inside, and needs one of the two.
func Workspace(ctx context.Context, c *client.Client, path logicalcluster.Path) (*Explanation, error) {
	visits := mostVisits
	return visit(ctx, c, path, &visits)
}

func visit(ctx context.Context, c *client.Client, path logicalcluster.Path, visits *int) (*Explanation, error) {
	*visits--
	var outside *tenancy.Workspace
	var errOutside error
	if parent, has := path.Unaliased().Parent(); has {
		outside, errOutside = client.Workspaces.In(c, parent).WithoutRetries().Get(ctx, workspaces.Name(path))
	}
	inside, errInside := client.LogicalClusters.In(c, path).WithoutRetries().Get(ctx, core.LogicalClusterName)
	if inside != nil && apierrors.IsUnauthorized(errOutside) {
		errOutside = nil // the user is one of the workspace's own issuer
	}
	for _, err := range []error{errOutside, errInside} {
		if err != nil && !client.IsHidden(err) && (!apierrors.IsServiceUnavailable(err) || (outside == nil && inside == nil)) {
			return nil, err
		}
	}
	switch {
	case outside == nil && inside == nil && apierrors.IsNotFound(errOutside):
		return nil, fmt.Errorf("workspace %q %w: it is gone, or has never existed", path, workspaces.ErrNotFound)
	case outside == nil && inside == nil:
		return nil, fmt.Errorf("workspace %q does not exist, or you may read neither its Workspace nor its LogicalCluster: %w", path,
			errInside)
	}
	e := Of(path, outside, inside)
	if apierrors.IsServiceUnavailable(errInside) {
		e.add(errInside.Error(), "A server admin can see the state of its shard with coppice status.")
		if e.Ready() {
			e.Phase = core.PhaseUnavailable
		}
	}
	if e.Phase != core.PhaseDeleting || inside == nil {
		return e, nil
	}
	return e, e.addChildren(ctx, c, visits)
}

// addChildren adds what holds the children, for which a deletion waits.
func (e *Explanation) addChildren(ctx context.Context, c *client.Client, visits *int) error {
	children, err := client.Receive[tenancy.WorkspaceList](ctx,
		client.Workspaces.In(c, e.Path).Request(http.MethodGet).Param("limit", strconv.Itoa(shownChildren)))
	if client.IsHidden(err) {
		return nil
	} else if err != nil {
		return err
	}
	for _, child := range children.Items {
		if *visits <= 0 {
			break
		}
		below, err := visit(ctx, c, e.Path.Join(child.Name), visits)
		if err == nil {
			e.Causes = append(e.Causes, below.Causes...)
		} else if !errors.Is(err, workspaces.ErrNotFound) && !client.IsHidden(err) {
			return err
		}
	}
	return nil
}
