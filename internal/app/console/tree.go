package console

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/workspaces"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// pageSize is that of every list.
const pageSize = 50

// level is one page of the workspaces below a path, or of a search.
type level struct {
	Nodes []*node
	// More is the address of the next page.
	More string
}

type node struct {
	Name, Path, Phase string
	Roles             []string
	// Enters is not set for a workspace that only leads to others. Branch is the address of those below it, if there are any.
	Enters bool
	Branch string
	// Below is nil unless they are shown at once.
	Below *level
}

func (v *visit) showTree() error {
	var body struct {
		*level
		Search, In string
		Crumbs     []crumb
		HasHome    bool
	}
	body.Search, body.In = v.param("search"), v.param("in")
	if body.In != "" {
		in, err := parsePath(body.In)
		if err != nil {
			return err
		}
		body.Crumbs = v.crumbs(in)
	}
	var err error
	if body.level, err = v.readLevel(body.In, body.Search, v.param("continue")); apierrors.IsUnauthorized(err) {
		return v.redirect(workspaceURL(v.entrance)) // the users of a tenant's own issuer have no such list
	} else if err != nil {
		return err
	}
	if body.In+body.Search+v.param("continue") == "" {
		// Most of what a user can reach lies below these two.
		for _, top := range []string{string(rootPath), string(logicalcluster.HomePath(v.user))} {
			if i := slices.IndexFunc(body.Nodes, func(n *node) bool { return n.Path == top && n.Branch != "" }); i >= 0 {
				if body.Nodes[i].Below, err = v.readLevel(top, "", ""); err != nil {
					return err
				}
			}
		}
	}
	v.ask(may(&body.HasHome, rootPath, "create", workspacesResource, "", "~"))
	return v.show(page{
		Template: "tree", Title: "Workspaces", Body: body,
		Command: command("coppice", "workspaces", flag("prefix", prefixOf(body.In)), strings.TrimLeft(body.Search, "-")),
	})
}

func prefixOf(parent string) string {
	if parent == "" {
		return ""
	}
	return parent + ":"
}

func (v *visit) readLevel(in, search, from string) (*level, error) {
	list, err := workspaces.EnterablePage(v.ctx, v.client, access.WorkspaceQuery{
		Prefix: prefixOf(in), Search: search, Shallow: search == "", Limit: pageSize, Continue: from,
	})
	if err != nil {
		return nil, err
	}
	if err := workspaces.Incomplete(list); err != nil {
		v.warn("Some %v.", err)
	}
	nodes := map[string]*node{}
	nodeAt := func(path string) *node {
		if nodes[path] == nil {
			nodes[path] = &node{Path: path, Name: path}
			if search == "" {
				nodes[path].Name = v.nameOf(logicalcluster.Path(path))
			}
		}
		return nodes[path]
	}
	for _, item := range list.Items {
		n := nodeAt(item.Path)
		n.Enters, n.Phase = true, item.Phase
		for _, grant := range item.Grants {
			if !strings.HasPrefix(grant.Role, "system:") && !slices.Contains(n.Roles, grant.Role) {
				n.Roles = append(n.Roles, grant.Role)
			}
		}
	}
	for _, branch := range list.Branches {
		nodeAt(branch).Branch = withQuery(base+"/", "in", branch)
	}
	found := &level{Nodes: slices.SortedFunc(maps.Values(nodes), func(a, b *node) int { return cmp.Compare(a.Path, b.Path) })}
	if list.Continue != "" {
		found.More = withQuery(base+"/", "in", in, "search", search, "continue", list.Continue)
	}
	return found, nil
}

// openHome is a POST since the first visit creates the home.
func (v *visit) openHome() error {
	if _, err := client.Workspaces.In(v.client, rootPath).Get(v.ctx, "~"); err != nil {
		return err
	}
	return v.redirect(workspaceURL(logicalcluster.HomePath(v.user)))
}
