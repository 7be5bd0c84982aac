package cli

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/grants"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

func newWorkspacesCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "workspaces [TEXT]",
		Short: "List the workspaces that you can enter",
		Long:  "List the workspaces that you can enter, on all shards, with your roles. With TEXT, only those whose paths contain it.",
		Example: `  coppice workspaces
  coppice workspaces shop -o wide
  coppice workspaces --prefix root:shop: --limit 20`,
		Args: arguments(0, 1),
	}
	out := addOutput(command, "", wideFormat)
	var query access.WorkspaceQuery
	command.Flags().StringVar(&query.Prefix, "prefix", "", "Only those whose paths start with this `text`")
	limit := command.Flags().Uint32("limit", 0, "Show at most so many")
	connect(command, func(ctx context.Context, s session, args []string) error {
		query.Search, query.Prefix, query.Limit = cmp.Or(args...), strings.TrimPrefix(query.Prefix, ":"), int(*limit)
		return listEnterable(ctx, s, out, query)
	})
	return command
}

func listEnterable(ctx context.Context, s session, out *output, query access.WorkspaceQuery) error {
	list, err := workspaces.Enterable(ctx, s.Client, query)
	if err != nil {
		return err
	}
	objects, err := printable(out, "Workspace", list.Items, func(item *access.Workspace) string { return item.Path })
	if err != nil {
		return err
	}
	wide, aboutOthers := out.format() == wideFormat, query.User != "" || len(query.Groups) > 0
	err = out.printList(objects, func(row func(...string)) {
		columns := func(path, roles, through, id string) {
			switch {
			case wide:
				row(path, roles, through, id)
			case aboutOthers:
				row(path, roles, through)
			default:
				row(path, roles)
			}
		}
		columns("PATH", "ROLES", "THROUGH", "ID")
		for _, item := range list.Items {
			path, through := item.Path, sets.New[string]()
			if item.Denied {
				path += " (no access)"
			} else if item.Phase != string(core.PhaseReady) {
				path += " (" + item.Phase + ")"
			}
			for _, grant := range item.Grants {
				through.Insert(strings.ToLower(grant.Subject.Kind) + " " + grant.Subject.Name)
			}
			// The root has many of the server's own roles for everyone, which would hide the rest.
			own := slices.DeleteFunc(slices.Clone(item.Grants), func(grant access.Grant) bool {
				return grant.Subject.Name == user.AllAuthenticated && strings.HasPrefix(grant.Role, "system:")
			})
			columns(path, rolesIn(own), orNone(sets.List(through)), item.Cluster)
		}
	})
	if list.Continue != "" {
		s.Say("There are more: raise --limit to see them.")
	}
	return cmp.Or(err, workspaces.Incomplete(list))
}

// rolesIn leaves out the role that only lets its subject in.
func rolesIn(all []access.Grant) string {
	roles := sets.New[string]()
	for _, grant := range all {
		if grant.Namespace != "" {
			roles.Insert(grant.Role + " in " + grant.Namespace)
		} else if grant.Role != grants.AccessRole {
			roles.Insert(grant.Role)
		}
	}
	return orNone(sets.List(roles))
}

func orNone(words []string) string { return cmp.Or(strings.Join(words, ", "), "<none>") }

// printable gives items of the access API the kind and the name that kubectl's formats need. A table needs neither.
func printable[T any](out *output, kind string, items []T, name func(*T) string) (objects []runtime.Object, _ error) {
	for i := 0; out.printer != nil && i < len(items); i++ {
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&items[i])
		if err != nil {
			return nil, err
		}
		object := &unstructured.Unstructured{Object: content}
		object.SetAPIVersion("access.coppice.dev/v1alpha1")
		object.SetKind(cmp.Or(object.GetKind(), kind))
		object.SetName(name(&items[i]))
		objects = append(objects, object)
	}
	return objects, nil
}

func newAccessCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "access",
		Short: "Show who can enter a workspace, or where one user can",
		Long: `Show who can enter a workspace, with which roles, and through which binding.
With --user or --group, show all workspaces that they can enter. Only the server's administrators can ask that.`,
		Example: `  coppice access
  coppice access -w :root:shop -o yaml

  # The server knows a user's groups only when they log in, so name those too
  coppice access --user ann@example.com --group sales`,
		Args: arguments(0, 0),
	}
	out := addOutput(command, "", wideFormat)
	var query access.WorkspaceQuery
	command.Flags().StringVar(&query.User, "user", "", "The `name` of a user to ask about")
	command.Flags().StringArrayVar(&query.Groups, "group", nil, "The `name` of a group to ask about; can be repeated")
	connect(command, func(ctx context.Context, s session, _ []string) error {
		if query.User != "" || len(query.Groups) > 0 {
			return listEnterable(ctx, s, out, query)
		} else if command.Flags().Changed("user") {
			return usageError(command, "--user needs a name")
		}
		path, err := s.workspace(ctx)
		if err != nil {
			return err
		}
		return listSubjects(ctx, s, out, path)
	}).addWorkspaceFlag(command)
	command.MarkFlagsMutuallyExclusive("workspace", "user")
	command.MarkFlagsMutuallyExclusive("workspace", "group")
	return command
}

func listSubjects(ctx context.Context, s session, out *output, path logicalcluster.Path) error {
	list, err := client.Receive[access.SubjectList](ctx, s.Request(http.MethodGet, path, access.SubjectsPath))
	if err != nil {
		return err
	}
	nameOf := func(item *access.SubjectAccess) string {
		return strings.TrimPrefix(item.Namespace+"/", "/") + item.Name
	}
	objects, err := printable(out, "", list.Items, nameOf)
	if err != nil {
		return err
	}
	err = out.printList(objects, func(row func(...string)) {
		row("KIND", "NAME", "ROLES", "ENTERS THROUGH")
		for _, item := range list.Items {
			isOwn := func(grant access.Grant) bool { return !grant.Shared }
			if !item.Enters && !slices.ContainsFunc(item.Grants, isOwn) && out.format() != wideFormat {
				continue // such as the groups that may use discovery wherever they get in
			}
			through := cmp.Or(item.Through, "<always>")
			if !item.Enters {
				through = "<none>"
			}
			row(item.Kind, nameOf(&item), rolesIn(item.Grants), through)
		}
	})
	if list.RequiredGroups != "" {
		s.Say("The workspace also requires the groups %q.", list.RequiredGroups)
	}
	if !list.Shared && out.printer == nil {
		s.Say("The server's administrators can enter too.")
	}
	if err == nil && list.Truncated {
		err = errors.New("the workspace has more bindings than one answer holds: list them with kubectl")
	}
	return err
}
