package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/coppice-dev/coppice/internal/app/cli/bindings"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// completionTimeout keeps a server that does not answer from freezing the shell.
const completionTimeout = 3 * time.Second

// offerer returns words that may stand at the cursor. Those that do not start with what is typed are dropped afterwards.
type offerer func(ctx context.Context, s session, args []string, typed string) ([]string, error)

// completion asks the server. A shell has no place for an error, so that goes to cobra's debug log.
func (c *connection) completion(offer offerer) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
		defer cancel()
		var words []string
		s, err := c.open(command)
		if err == nil {
			words, err = offer(ctx, s, args, typed)
		}
		if err != nil {
			cobra.CompDebugln(err.Error(), false)
		}
		words = slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, typed) })
		slices.Sort(words)
		directive := cobra.ShellCompDirectiveNoFileComp
		if slices.ContainsFunc(words, func(word string) bool { return strings.HasSuffix(word, ":") }) {
			directive |= cobra.ShellCompDirectiveNoSpace
		}
		return slices.Compact(words), directive
	}
}

// inWorkspace offers what a function lists in the command's workspace.
func inWorkspace(list func(context.Context, *client.Client, logicalcluster.Path) ([]string, error)) offerer {
	return func(ctx context.Context, s session, _ []string, _ string) ([]string, error) {
		path, err := s.workspace(ctx)
		if err != nil {
			return nil, err
		}
		return list(ctx, s.Client, path)
	}
}

func namesOf[T any](resource client.Resource[T]) offerer {
	return inWorkspace(func(ctx context.Context, c *client.Client, path logicalcluster.Path) ([]string, error) {
		return resource.In(c, path).Names(ctx)
	})
}

func completeFlag(command *cobra.Command, name string, complete cobra.CompletionFunc) {
	must(command.RegisterFlagCompletionFunc(name, complete))
}

// firstArgument completes nothing after that.
func firstArgument(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(command, args, typed)
	}
}

// completePaths completes a target one name at a time, and adds no space, since more names may follow.
func (c *connection) completePaths() cobra.CompletionFunc {
	complete := c.completion(offerPaths)
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		words, directive := complete(command, args, typed)
		return words, directive | cobra.ShellCompDirectiveNoSpace
	}
}

func offerPaths(ctx context.Context, s session, _ []string, typed string) ([]string, error) {
	settled := typed[:strings.LastIndexAny(typed, ":/")+1]
	if settled == ":" {
		tops, err := workspaces.NamesBelow(ctx, s.Client, "", typed[len(settled):])
		return between(settled, append(tops, "root"), ""), err
	}
	if path, err := workspaces.Resolve(ctx, s.Client, cmp.Or(settled, ".")); err == nil {
		if names, err := workspaces.NamesBelow(ctx, s.Client, string(path)+":", typed[len(settled):]); len(names) > 0 {
			return between(settled, names, ""), err
		}
	}
	// The index knows only canonical paths, and not one that starts at an id.
	path, err := workspaces.Find(ctx, s.Client, cmp.Or(settled, "."))
	if err != nil {
		return nil, err
	}
	names, err := client.Workspaces.In(s.Client, path).Names(ctx)
	return between(settled, names, ""), err
}

// offerExports offers the exports of the workspace that has been typed, and its children as ways to go on.
func offerExports(ctx context.Context, s session, _ []string, typed string) ([]string, error) {
	settled := typed[:strings.LastIndexByte(typed, ':')+1]
	if settled == "" || settled == ":" {
		return []string{settled + "root:"}, nil
	}
	path, err := bindings.ResolveProvider(ctx, s.Client, settled)
	if err != nil {
		return nil, err
	}
	exports, exportsErr := client.Exports.In(s.Client, path).Names(ctx)
	children, err := client.Workspaces.In(s.Client, path).Names(ctx)
	return append(between(settled, exports, ""), between(settled, children, ":")...), errors.Join(exportsErr, err)
}

func between(prefix string, names []string, suffix string) (words []string) {
	for _, name := range names {
		words = append(words, prefix+name+suffix)
	}
	return words
}
