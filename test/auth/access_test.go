package auth

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func page(c *kit.Client, q access.WorkspaceQuery) (list access.WorkspaceList) {
	c.T.Helper()
	c.At("").Get(access.WorkspacesPath + "?" + q.Values().Encode()).OK().Into(&list)
	return list
}

// enterable follows all pages. It returns the paths without the query's prefix, and a colon after each branch.
func enterable(c *kit.Client, q access.WorkspaceQuery) string {
	c.T.Helper()
	var rows []string
	for more := true; more; {
		list := page(c, q)
		from := len(rows)
		for _, item := range list.Items {
			rows = append(rows, strings.TrimPrefix(item.Path, q.Prefix))
		}
		for _, branch := range list.Branches {
			rows = append(rows, strings.TrimPrefix(branch, q.Prefix)+":")
		}
		slices.Sort(rows[from:])
		q.Continue, more = list.Continue, list.Continue != ""
	}
	return strings.Join(rows, " ")
}

func letIn(ws *kit.Client, kind, name string) string {
	ws.T.Helper()
	return clusterBindings + "/" + ws.Post(clusterBindings, binding("ClusterRole", accessRole, kind, name)).OK().Field(".metadata.name")
}

func TestUsersFindTheirWorkspacesAndNoOthers(t *testing.T) {
	t.Parallel()
	top := newSpace(t)
	name, group, below := "ann-"+top.ID, "staff-"+top.ID, access.WorkspaceQuery{Prefix: top.Path + ":"}
	ann := top.user(name, group)
	child := func(parent *kit.Client, name string) *kit.Client {
		return parent.CreateChild(name, "type: {name: universal}")
	}
	a, dashed, b, closed := child(top.Client, "a"), child(top.Client, "a-x"), child(top.Client, "b"), child(top.Client, "closed")
	equal(t, "at first", enterable(ann, below), "")

	own := letIn(a, "User", name)
	letIn(a, "Group", group)
	letIn(dashed, "Group", group)
	letIn(child(a, "in"), "User", name)
	letIn(child(b, "deep"), "User", name)
	// None of these lets her in.
	closed.Post(clusterBindings, binding("ClusterRole", "view", "User", name)).OK()
	letIn(closed, "Group", name)
	letIn(b, "User", name+"x")
	for _, limit := range []int{1, 2, 0} {
		below.Limit = limit
		equal(t, "all", enterable(ann, below), "a a-x a:in b:deep")
		shallow := below
		shallow.Shallow = true
		equal(t, "her children", enterable(ann, shallow), "a a-x a: b:")
		equal(t, "an administrator's children", enterable(top.Client, shallow), "a a-x a: b b: closed")
	}
	equal(t, "a search", enterable(ann, access.WorkspaceQuery{Prefix: below.Prefix, Search: ":DEE"}), "b:deep")
	equal(t, "a search for no path's text", enterable(ann, access.WorkspaceQuery{Search: "a/%"}), "")
	equal(t, "the top", enterable(ann, access.WorkspaceQuery{Shallow: true}), "root root:")
	first := page(ann, below).Items[0]
	if first.Phase != "Ready" || first.Cluster == "" || len(first.Grants) != 2 || first.Grants[0].Role != accessRole ||
		first.Grants[1].Subject != (access.Subject{Kind: "Group", Name: group}) {
		t.Errorf("the first item is %+v", first)
	}

	a.Delete(own).OK()
	equal(t, "while her group has access", enterable(ann, below), "a a-x a:in b:deep")
	equal(t, "without the group", enterable(top.user(name), below), "a:in b:deep")
	dashed.Patch(kit.LogicalCluster, `{metadata: {annotations: {authorization.kcp.io/required-groups: vetted}}}`).OK()
	equal(t, "with a required group", enterable(ann, below), "a a:in b:deep")

	// Off-boarding must find the bindings that wait for a group which the administrator has not thought of.
	about := access.WorkspaceQuery{Prefix: below.Prefix, User: name, Groups: []string{group}}
	var found []string
	for _, item := range page(top.Client, about).Items {
		found = append(found, fmt.Sprint(strings.TrimPrefix(item.Path, below.Prefix), "/", item.Denied))
	}
	equal(t, "asked by an administrator", strings.Join(found, " "), "a/false a-x/true a:in/false b:deep/false closed/true")
	for _, query := range []string{"user=" + name, "group=" + group} {
		ann.At("").Get(access.WorkspacesPath+"?"+query).Want(403, "administrators")
	}
	for _, query := range []string{"limit=-1", "shallow=maybe", "continue=!", "continue=Lw", "user="} {
		ann.At("").Get(access.WorkspacesPath + "?" + query).Want(400)
	}

	top.Delete(kit.Workspaces + "/b").OK()
	top.AwaitCode(kit.Workspaces+"/b", 404)
	equal(t, "after a deletion", enterable(ann, below), "a a:in")
}

func TestABindingWithManySubjectsIsFoundByEach(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	sees := func(n int) bool {
		return len(page(ws.user(fmt.Sprint(ws.ID, "-", n)), access.WorkspaceQuery{Prefix: ws.Path}).Items) == 1
	}
	url := letIn(ws.Client, "User", "nobody")
	for _, size := range []int{16, 17, 200, 5000, 3} {
		var subjects []string
		for n := range size {
			subjects = append(subjects, fmt.Sprintf("{kind: User, name: %s-%d}", ws.ID, n))
		}
		ws.Patch(url, "{subjects: ["+strings.Join(subjects, ",")+"]}").OK()
		if !sees(0) || !sees(size-1) || sees(size) {
			t.Errorf("of %d subjects the first sees it: %v, the last: %v, and another: %v", size, sees(0), sees(size-1), sees(size))
		}
	}
}

func TestServiceAccountsFindTheirOwnWorkspaceAndThoseThatLetThemIn(t *testing.T) {
	t.Parallel()
	ws, other := newSpace(t), newSpace(t)
	robot := ws.robot()
	has := func(path string) bool { return len(page(robot, access.WorkspaceQuery{Prefix: path}).Items) == 1 }
	other.grant(accessRole, "ServiceAccount", "robot")
	other.grant(accessRole, "User", robotName)
	if !has(ws.Path) || has(other.Path) {
		t.Errorf("it finds its own: %v, and one that means another robot: %v", has(ws.Path), has(other.Path))
	}
	other.grant(accessRole, "User", "system:kcp:serviceaccount:"+ws.ID+":default:robot")
	equal(t, "by its global name", has(other.Path), true)
}

func TestAWorkspaceTellsWhoCanEnter(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	boss := ws.member("boss", "cluster-admin")
	ws.grant("view", "User", "ann")
	through := path.Base(ws.grant(accessRole, "Group", "staff"))
	ws.Post(bindings, binding("ClusterRole", "edit", "ServiceAccount", "default")).OK()
	subjects := func(c *kit.Client) map[string]access.SubjectAccess {
		var list access.SubjectList
		c.Get(access.SubjectsPath).OK().Into(&list)
		byName := map[string]access.SubjectAccess{}
		for _, item := range list.Items {
			byName[item.Name] = item
		}
		return byName
	}
	found := subjects(boss)
	equal(t, "the subjects", fmt.Sprint(slices.Sorted(maps.Keys(found))), "[ann boss default kcp-admin staff]")
	equal(t, "ann enters", found["ann"].Enters, false)
	equal(t, "staff enters through", found["staff"].Through, through)
	equal(t, "the account enters", found["default"].Enters, true)
	equal(t, "the account's namespace", found["default"].Grants[0].Namespace, "default")
	if admins := subjects(ws.Client)["system:kcp:admin"]; !admins.Enters || !admins.Grants[0].Shared {
		t.Errorf("an administrator sees of the administrators %+v", admins)
	}

	ws.Post(clusterRoles, role("urls", `{verbs: ["*"], nonResourceURLs: ["*"]}`)).OK()
	for _, url := range []string{access.SubjectsPath, access.SubjectsPath + "/"} {
		ws.member("curious", "urls").Get(url).Want(403, "clusterrolebindings")
	}
}
