package grants

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// atOnce hides the network's latency without filling the caller's queue on the server.
const atOnce = 8

// Outcome is what has happened in one workspace. There may be lines and an error.
type Outcome struct {
	Path  logicalcluster.Path
	Lines []string
	Err   error
}

// InEach runs Give or Take in all the workspaces, whatever becomes of the others. The outcomes are in the order of the paths.
func InEach(
	ctx context.Context, c *client.Client, paths []logicalcluster.Path,
	change func(context.Context, *client.Client, logicalcluster.Path) ([]string, error),
) []Outcome {
	outcomes := make([]Outcome, len(paths))
	var running errgroup.Group
	running.SetLimit(atOnce)
	for i, path := range paths {
		running.Go(func() error {
			lines, err := change(ctx, c, path)
			outcomes[i] = Outcome{path, lines, err}
			return nil
		})
	}
	_ = running.Wait() // the errors are in the outcomes
	return outcomes
}

// Subtree returns a workspace and those below it. unseen has an outcome for each whose children could not be found.
func Subtree(ctx context.Context, c *client.Client, top logicalcluster.Path) (paths []logicalcluster.Path, unseen []Outcome, _ error) {
	tree, err := workspaces.Tree(ctx, c, top, 0, false)
	if err != nil {
		return nil, nil, err
	}
	for _, node := range tree.Lines() {
		// One that is ready without an id has no roles of its own here.
		phase := node.Workspace.Status.Phase
		if phase == core.PhaseDeleting || (phase == core.PhaseReady && node.Workspace.Spec.Cluster == "") {
			continue
		}
		paths = append(paths, node.Path)
		if node.Unlisted {
			unseen = append(unseen, Outcome{Path: node.Path, Err: errors.New("you may not list its children")})
		} else if node.Outage != nil {
			unseen = append(unseen, Outcome{Path: node.Path, Err: node.Outage})
		}
	}
	return paths, unseen, nil
}
