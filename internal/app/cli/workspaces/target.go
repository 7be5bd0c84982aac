package workspaces

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

const (
	root = logicalcluster.Path(logicalcluster.Root)
	home = "~"
)

// Resolve turns a target such as ..:shop into a path, by its text alone. Only ~ takes requests.
func Resolve(ctx context.Context, c *client.Client, target string) (logicalcluster.Path, error) {
	target = strings.ReplaceAll(unexpand(target), "/", ":")
	if len(target) > 1 {
		target = strings.TrimSuffix(target, ":") // as completion leaves it
	}
	path, steps, err := start(ctx, c, target)
	if err != nil {
		return "", err
	}
	for _, step := range steps {
		switch parent, hasParent := path.Parent(); {
		case step == ".":
		case step != "..":
			path = path.Join(step)
		case hasParent:
			path = parent
		default:
			return "", fmt.Errorf("the path %q has no parent: give an absolute one, as in :root:team", path)
		}
	}
	if _, err := logicalcluster.ParsePath(string(path)); err != nil || path == logicalcluster.Path(logicalcluster.Wildcard) {
		return "", fmt.Errorf("%.200q is not a workspace path: join at most %d names of lower-case letters, digits and hyphens with colons",
			target, logicalcluster.MaxDepth)
	}
	return path, nil
}

// start returns the path that a target starts from, and the steps from there.
func start(ctx context.Context, c *client.Client, target string) (logicalcluster.Path, []string, error) {
	steps := strings.Split(target, ":")
	switch {
	case target == ":":
		path, err := c.Current()
		for parent, ok := path.Parent(); ok; parent, ok = path.Parent() {
			path = parent
		}
		return path, nil, err
	case steps[0] == "" && len(steps) > 1:
		return logicalcluster.Path(steps[1]), steps[2:], nil
	case steps[0] == string(root):
		return root, steps[1:], nil
	case steps[0] == home:
		path, err := findHome(ctx, c)
		return path, steps[1:], err
	}
	path, err := c.Current()
	return path, steps, err
}

// plainName is a user's name that a path, a URL and a shell all take as it is.
var plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9@._+-]*$`)

// findHome returns user:NAME, or the id if the name does not fit in a path.
func findHome(ctx context.Context, c *client.Client) (logicalcluster.Path, error) {
	workspace, err := client.Workspaces.In(c, root).Get(ctx, home)
	if client.IsHidden(err) {
		return "", fmt.Errorf("you have no home workspace (%w): give a path, as in :root", err)
	} else if err != nil {
		return "", err
	}
	id := client.PathIn(workspace.Spec.URL)
	lc, err := client.LogicalClusters.In(c, id).Get(ctx, core.LogicalClusterName)
	switch {
	case client.IsHidden(err):
	case err != nil:
		return "", err
	case lc.Spec.CreatedBy != nil && plainName.MatchString(lc.Spec.CreatedBy.Username):
		return logicalcluster.Path("user").Join(lc.Spec.CreatedBy.Username), nil
	}
	return id, nil
}

// unexpand gives back the ~ that a shell has replaced with the home directory.
func unexpand(target string) string {
	directory, err := os.UserHomeDir()
	if rest, ok := strings.CutPrefix(target, directory); err == nil && ok && (rest == "" || rest[0] == ':' || rest[0] == '/') {
		return home + rest
	}
	return target
}

// IsAnchored reports whether a target says where it starts, rather than starting with a name.
func IsAnchored(target string) bool {
	return target == "" || strings.ContainsAny(unexpand(target)[:1], ":/.~")
}
