// Package workspaces finds, lists and creates workspaces for the commands.
package workspaces

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/coppice-dev/coppice/internal/cli/client"
	"github.com/coppice-dev/coppice/internal/logical"
)

const (
	root = logical.Path(logical.Root)
	home = "~"
)

// Resolve turns a target such as ..:shop into a path, by its text alone. Only ~ takes a request.
func Resolve(ctx context.Context, c *client.Client, target string) (logical.Path, error) {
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
	if _, err := logical.ParsePath(string(path)); err != nil || path == logical.Path(logical.Wildcard) {
		return "", fmt.Errorf("%.200q is not a workspace path: join at most %d names of lower-case letters, digits and hyphens with colons", target, logical.MaxDepth)
	}
	return path, nil
}

// start returns the path that a target starts from, and the steps from there.
func start(ctx context.Context, c *client.Client, target string) (logical.Path, []string, error) {
	steps := strings.Split(target, ":")
	switch {
	case target == ":":
		path, err := c.Current()
		for parent, ok := path.Parent(); ok; parent, ok = path.Parent() {
			path = parent
		}
		return path, nil, err
	case steps[0] == "" && len(steps) > 1:
		return logical.Path(steps[1]), steps[2:], nil
	case steps[0] == string(root):
		return root, steps[1:], nil
	case steps[0] == home:
		workspace, err := client.Workspaces.In(c, root).Get(ctx, home)
		if err != nil {
			return "", nil, fmt.Errorf("you have no home workspace (%w): give a path, as in :root", err)
		}
		return client.PathIn(workspace.Spec.URL), steps[1:], nil
	}
	path, err := c.Current()
	return path, steps, err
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
