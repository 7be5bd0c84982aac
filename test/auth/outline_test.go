package auth

import (
	"net/http"
	"testing"

	"github.com/coppice-dev/coppice/internal/apiserver/outline"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestAnOutlineTellsOnlyWhatListsWould(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	name := "reader-" + ws.ID
	reader := ws.member(name, "cluster-admin")
	for child, granted := range map[string]string{"closed": "", "entered": accessRole, "leaf": "cluster-admin", "parent": "cluster-admin"} {
		inside := ws.CreateChild(child, "")
		if granted != "" {
			inside.Post(clusterBindings, binding("ClusterRole", granted, "User", name)).OK()
		}
		if child == "parent" {
			inside.CreateChild("below", "")
		}
	}
	admin := ws.user("admin-"+ws.ID, "system:kcp:admin")
	for caller, leaves := range map[*kit.Client]string{reader: "leaf", ws.master(): "closed entered leaf", admin: "closed entered leaf"} {
		short, plain := caller.With("Accept", outline.Accept).Get(kit.Workspaces).OK(), caller.Get(kit.Workspaces).OK()
		for _, field := range []string{".metadata.name", ".spec.type", ".spec.cluster", ".status.phase"} {
			short.Has(".items[*]"+field, plain.Field(".items[*]"+field))
		}
		short.Has(".kind", "WorkspaceOutline").Has(".items[?(@.leaf)].metadata.name", leaves)
		var list struct{ Items []outline.Item }
		short.Into(&list)
		for _, item := range list.Items {
			below := caller.In(ws.Path + ":" + item.Metadata.Name).Get(kit.Workspaces)
			equal(t, "the leaf mark of "+item.Metadata.Name, item.Leaf, below.Code == http.StatusOK && below.Field(kit.Names) == "")
		}
	}

	// A borrowed name holds only in the workspace that has lent it.
	reader.With("Impersonate-User", name).With("Accept", outline.Accept).Get(kit.Workspaces).OK().Has(".items[*].leaf", "")
	// The outline goes on where a plain list has stopped, and leaves all other options to that.
	short := reader.With("Accept", outline.Accept)
	token := reader.Get(kit.Workspaces + "?limit=1").OK().Field(".metadata.continue")
	short.Get(kit.Workspaces+"?continue="+token).Has(".kind", "WorkspaceOutline").Has(kit.Names, "entered leaf parent")
	short.Get(kit.Workspaces + "?continue=nonsense").Want(http.StatusBadRequest)
	short.Get(kit.Workspaces+"?fieldSelector=metadata.name=leaf").Has(".kind", "WorkspaceList").Has(kit.Names, "leaf")
}
