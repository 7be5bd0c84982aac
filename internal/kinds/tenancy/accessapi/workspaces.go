package accessapi

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/klog/v2"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

// shardTimeout is how long one silent shard holds up the answers of the others.
const shardTimeout = 5 * time.Second

// positionPattern has all that a path, a part of one, or a position among paths can hold.
var positionPattern = regexp.MustCompile(`^[-a-z0-9:;]*$`)

func isPosition(text string) bool {
	return len(text) <= logicalcluster.MaxDepth*64+1 && positionPattern.MatchString(text)
}

// Workspaces answers access.WorkspacesPath.
func (a *API) Workspaces(req *http.Request) (*access.WorkspaceList, error) {
	asked, err := access.ParseWorkspaceQuery(req.URL.Query())
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	// The token is a position just past a row that the caller has been shown, so it tells nothing more.
	from, err := base64.RawURLEncoding.DecodeString(asked.Continue)
	if err != nil || !isPosition(string(from)) {
		return nil, apierrors.NewBadRequest("continue is not a token from an earlier page")
	}
	limit := min(cmp.Or(asked.Limit, access.DefaultLimit), access.MaxLimit)
	q := shardQuery{
		Prefix: strings.ToLower(asked.Prefix), Search: strings.ToLower(asked.Search), Shallow: asked.Shallow,
		From: string(from), Limit: limit + 1, WithDenied: asked.User != "" || len(asked.Groups) > 0,
	}
	who, _ := request.UserFrom(req.Context())
	if q.WithDenied {
		if !isServerAdmin(who) {
			return nil, apierrors.NewForbidden(schema.GroupResource{Resource: "workspaces"}, "",
				errors.New("only the server's administrators can ask about another user"))
		}
		who = userinfo.WithDefaultHome(
			&user.DefaultInfo{Name: asked.User, Groups: append(asked.Groups, user.AllAuthenticated)}, userinfo.Outside)
	}
	if !isPosition(q.Prefix) || !isPosition(q.Search) {
		return &access.WorkspaceList{Items: []access.Workspace{}}, nil // no path has such text
	}
	q.User = rpc.UserOf(who)
	return a.listEverywhere(req.Context(), q, who, limit)
}

// listEverywhere asks all shards at once. On another shard the user has the groups that a forwarded request would have.
func (a *API) listEverywhere(ctx context.Context, q shardQuery, who user.Info, limit int) (*access.WorkspaceList, error) {
	peers := a.deps.Peers
	others := slices.DeleteFunc(peers.MemberList().Present(), func(shard string) bool { return shard == peers.Self.Name })
	pages, failures := make([]shardPage, len(others)), make([]error, len(others))
	calls, cancel := context.WithTimeout(ctx, shardTimeout)
	defer cancel()
	var running sync.WaitGroup
	for i, shard := range others {
		running.Go(func() { pages[i], failures[i] = listMethod.Call(calls, peers, shard, q) })
	}
	own, err := a.listHere(ctx, q, who)
	if err != nil {
		return nil, err
	}
	// Waiting for others takes none of this shard's CPU.
	ticket := accounting.From(ctx).Ticket
	if ticket != nil && len(others) > 0 {
		ticket.Pause()
		defer ticket.Resume(ctx)
	}
	running.Wait()

	list := &access.WorkspaceList{Items: []access.Workspace{}}
	shards := slices.Concat(others, []string{peers.Self.Name})
	pages, failures = append(pages, own), append(failures, nil)
	var rows []row
	for i, shard := range shards {
		if failures[i] != nil {
			klog.V(2).InfoS("A list of workspaces lacks those of a shard", "shard", shard, "err", failures[i])
			list.Unavailable = append(list.Unavailable, shard)
			continue
		}
		if pages[i].Indexing {
			list.Indexing = append(list.Indexing, shard)
		}
		rows = append(rows, pages[i].Rows...)
	}
	fill(list, rows, limit)
	return list, nil
}

// fill takes the first rows of all shards. Several of them may have the same branch.
func fill(list *access.WorkspaceList, rows []row, limit int) {
	slices.SortFunc(rows, func(a, b row) int { return strings.Compare(a.position(), b.position()) })
	rows = slices.CompactFunc(rows, func(a, b row) bool { return a.position() == b.position() })
	if len(rows) > limit {
		rows = rows[:limit]
		list.Continue = base64.RawURLEncoding.EncodeToString([]byte(rows[limit-1].after()))
	}
	for _, one := range rows {
		if one.Item != nil {
			list.Items = append(list.Items, *one.Item)
		} else {
			list.Branches = append(list.Branches, one.Branch)
		}
	}
}
