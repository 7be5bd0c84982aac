package workspaces

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
)

// EnterablePage asks the access API once.
func EnterablePage(ctx context.Context, c *client.Client, query access.WorkspaceQuery) (*access.WorkspaceList, error) {
	request := c.ServerRequest(access.WorkspacesPath)
	for name, values := range query.Values() {
		for _, value := range values {
			request.Param(name, value)
		}
	}
	return client.Receive[access.WorkspaceList](ctx, request)
}

// Enterable follows the pages until it has query.Limit items, or to the end if that is 0. The result's Continue is set if there are more.
func Enterable(ctx context.Context, c *client.Client, query access.WorkspaceQuery) (*access.WorkspaceList, error) {
	all, wanted := &access.WorkspaceList{}, cmp.Or(query.Limit, math.MaxInt)
	for more := true; more; more = all.Continue != "" && len(all.Items) < wanted {
		query.Limit, query.Continue = min(wanted-len(all.Items), access.MaxLimit), all.Continue
		page, err := EnterablePage(ctx, c, query)
		if err != nil {
			return nil, err
		}
		all.Items, all.Continue = append(all.Items, page.Items...), page.Continue
		all.Unavailable, all.Indexing = append(all.Unavailable, page.Unavailable...), append(all.Indexing, page.Indexing...)
	}
	return all, nil
}

// Incomplete returns an error if a shard's workspaces may be missing from a list.
func Incomplete(list *access.WorkspaceList) error {
	var causes []string
	for _, shard := range sets.List(sets.New(list.Unavailable...)) {
		causes = append(causes, fmt.Sprintf("the shard %q is unavailable", shard))
	}
	for _, shard := range sets.List(sets.New(list.Indexing...)) {
		causes = append(causes, fmt.Sprintf("the shard %q is still building its index", shard))
	}
	if len(causes) == 0 {
		return nil
	}
	return fmt.Errorf("workspaces may be missing, since %s: try again later", strings.Join(causes, ", and "))
}

// NamesBelow returns the names after a prefix, which is empty or ends in a colon, that start with typed and that the user can enter.
// A name through which the user can only pass ends in a colon.
func NamesBelow(ctx context.Context, c *client.Client, prefix, typed string) (names []string, _ error) {
	page, err := EnterablePage(ctx, c, access.WorkspaceQuery{Prefix: prefix + typed, Shallow: true, Limit: access.MaxLimit})
	if err != nil {
		return nil, err
	}
	for _, item := range page.Items {
		names = append(names, strings.TrimPrefix(item.Path, prefix))
	}
	for _, branch := range page.Branches {
		if name := strings.TrimPrefix(branch, prefix); !slices.Contains(names, name) {
			names = append(names, name+":")
		}
	}
	return names, nil
}
