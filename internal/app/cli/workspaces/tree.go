package workspaces

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver/outline"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// listsAtOnce hides the network's latency, and stays within the streams of one HTTP/2 connection.
const listsAtOnce = 64

// Node is a workspace with those below it, ordered by name.
type Node struct {
	Path      logicalcluster.Path
	Workspace *tenancy.Workspace
	Children  []*Node
	// Closed means that the user may not enter it, and Unlisted that they may, but not list its children.
	Closed, Unlisted bool
	// Outage is why they cannot be listed just now, as when their shard is down.
	Outage error
	// leaf is set if its parent's shard has said that it has no children.
	leaf bool
}

// Tree reads depth levels below a workspace, or all if depth is 0. It asks each workspace that may have children for
// those, which works for any user and on any shard. Unless whole is set, they have only the fields of an outline.Item.
func Tree(ctx context.Context, c *client.Client, path logicalcluster.Path, depth int, whole bool) (*Node, error) {
	workspace, err := Describe(ctx, c, path)
	if err != nil {
		return nil, err
	}
	top := &Node{Path: path, Workspace: workspace}
	for level, done := []*Node{top}, 0; len(level) > 0 && (depth == 0 || done < depth); done++ {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(listsAtOnce)
		for _, node := range level {
			if !node.leaf {
				group.Go(func() error { return node.listChildren(ctx, c, whole) })
			}
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		var next []*Node
		for _, node := range level {
			next = append(next, node.Children...)
		}
		level = next
	}
	return top, nil
}

func (n *Node) listChildren(ctx context.Context, c *client.Client, whole bool) error {
	if phase := n.Workspace.Status.Phase; phase == core.PhaseScheduling || phase == core.PhaseUnavailable || phase == core.PhaseInactive {
		return nil
	}
	if n.Workspace.Status.Phase == core.PhaseReady && n.Workspace.Spec.Cluster == "" {
		return nil // a mount has no children in this tree
	}
	children, err := n.readChildren(ctx, client.Workspaces.In(c, n.Path).WithoutRetries(), whole)
	if apierrors.IsTooManyRequests(err) {
		children, err = n.readChildren(ctx, client.Workspaces.In(c, n.Path), whole)
	}
	if apierrors.IsForbidden(err) {
		// Discovery is open to all who may enter, and says whether the workspace can have children at all.
		var served *metav1.APIResourceList
		served, err = client.Receive[metav1.APIResourceList](ctx,
			c.Request(http.MethodGet, n.Path, "apis", tenancy.SchemeGroupVersion.String()))
		n.Unlisted = err == nil && slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool {
			return r.Name == "workspaces"
		})
	}
	if apierrors.IsServiceUnavailable(err) {
		n.Outage = fmt.Errorf("cannot list the workspaces in %s: %w", n.Path, err)
		return nil
	}
	n.Closed = apierrors.IsForbidden(err)
	if err != nil && !client.IsHidden(err) { // a type need not offer Workspaces
		return fmt.Errorf("cannot list the workspaces in %s: %w", n.Path, err)
	}
	slices.SortFunc(children, func(a, b *Node) int { return strings.Compare(a.Workspace.Name, b.Workspace.Name) })
	n.Children = children
	return nil
}

func (n *Node) readChildren(ctx context.Context, objects client.Objects[tenancy.Workspace], whole bool) (children []*Node, _ error) {
	items, err := client.ListAs[outline.Item](ctx, objects, outline.Accept)
	if err != nil {
		return nil, err
	}
	workspaces, leaves := make([]*tenancy.Workspace, len(items)), map[string]bool{}
	for i := range items {
		workspaces[i], leaves[items[i].Spec.Cluster] = items[i].Workspace(), items[i].Leaf
	}
	if whole && len(items) > 0 {
		if workspaces, err = objects.List(ctx); err != nil {
			return nil, err
		}
	}
	for _, workspace := range workspaces {
		children = append(children, &Node{Path: n.Path.Join(workspace.Name), Workspace: workspace, leaf: leaves[workspace.Spec.Cluster]})
	}
	return children, nil
}

// Lines yields each node, parents first, with the branches that are drawn in front of it.
func (n *Node) Lines() iter.Seq2[string, *Node] {
	return func(yield func(string, *Node) bool) { n.draw("", "", yield) }
}

func (n *Node) draw(branch, below string, yield func(string, *Node) bool) bool {
	if !yield(branch, n) {
		return false
	}
	for i, child := range n.Children {
		fork, trunk := "├── ", "│   "
		if i == len(n.Children)-1 {
			fork, trunk = "└── ", "    "
		}
		if !child.draw(below+fork, below+trunk, yield) {
			return false
		}
	}
	return true
}
