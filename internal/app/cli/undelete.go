package cli

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	snapshotv1alpha1 "github.com/coppice-dev/coppice/apis/snapshot/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

func newUndeleteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "undelete [NAME]",
		Short: "Bring back a deleted child of the current workspace",
		Long: `Bring back a deleted child of the current workspace, with its children.
It returns as it was before its deletion began, with its id and its old roles.
What providers have destroyed outside, such as a database, does not return.
Without a name it lists what can be brought back.`,
		Example: `  coppice undelete
  coppice undelete shop
  # Forget it for good, which frees its room
  coppice undelete shop --purge`,
		Args: arguments(0, 1),
	}
	flags := command.Flags()
	purge := flags.Bool("purge", false, "Forget it and its children for good")
	id := flags.String("id", "", "Which of several with that name (default: the last that was deleted)")
	timeout := flags.Duration("timeout", 5*time.Minute, "How long to wait for it")
	connectToWorkspace(command, func(ctx context.Context, s session, parent logicalcluster.Path, args []string) error {
		if len(args) == 0 && (*purge || *id != "") {
			return usageError(command, "NAME is missing")
		} else if len(args) == 0 {
			return listDeleted(ctx, s, parent)
		}
		method, path := http.MethodPost, parent.Join(args[0])
		if *purge {
			method = http.MethodDelete
		}
		chosen, err := client.Receive[snapshotv1alpha1.Deleted](ctx,
			s.Request(method, parent, snapshotv1alpha1.DeletedPath).Param("name", args[0]).Param("id", *id))
		if err != nil {
			return err
		} else if *purge {
			return result(command, "Workspace %q, deleted at %s, is gone for good.", path, chosen.Deleted.Format(time.RFC3339))
		}
		wanted := &tenancy.Workspace{ObjectMeta: metav1.ObjectMeta{Name: chosen.Name}}
		if _, err := workspaces.AwaitReady(ctx, s.Client, parent, wanted, *timeout); err != nil {
			return err
		}
		s.Say("What providers have destroyed outside it does not return: they see its objects as new.")
		return result(command, "Workspace %q is back as it was at %s.", path, chosen.Deleted.Format(time.RFC3339))
	})
	return command
}

func listDeleted(ctx context.Context, s session, parent logicalcluster.Path) error {
	list, err := client.Receive[snapshotv1alpha1.DeletedList](ctx, s.Request(http.MethodGet, parent, snapshotv1alpha1.DeletedPath))
	if err != nil {
		return err
	} else if len(list.Items) == 0 {
		s.Say("No deleted workspace of %s is kept.", parent)
		return nil
	}
	return printTable(s.command.OutOrStdout(), func(row func(...string)) {
		row("NAME", "ID", "OBJECTS", "DELETED", "KEPT FOR")
		for _, one := range list.Items {
			row(one.Name, one.ID, fmt.Sprint(one.Objects), duration.HumanDuration(time.Since(one.Deleted))+" ago",
				duration.HumanDuration(max(time.Until(one.Expires), 0)))
		}
	})
}
