package remote

import (
	"context"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/authn/workspaceissuer"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

type workspaceReview struct {
	In    logicalcluster.ID `json:"in"`
	Token string            `json:"token"`
}

// workspaceReviewMethod answers with no user for a token that does not hold.
var workspaceReviewMethod = rpc.Method[workspaceReview, *rpc.User]{Name: "review-in-workspace", ForProxies: true}

// WorkspaceTokens are those of the issuers that a workspace's type names. Only the workspace's shard verifies them,
// and it is asked each time, so no member remembers an issuer that has been removed.
type WorkspaceTokens struct {
	Peers     *rpc.Peers
	Placement placement.Placement
	Locator   *directory.Locator
	// Follow follows a path as far as this member can by itself.
	Follow func(context.Context, logicalcluster.Path) (directory.Step, error)
	// HomeOf is as in Tokens.
	HomeOf func(token string) logicalcluster.ID
	// Local answers for this shard's workspaces. A proxy has none.
	Local func(context.Context, logicalcluster.ID, *workspaceissuer.Token) (user.Info, error)
}

// Serve has this shard answer other members.
func (t WorkspaceTokens) Serve() {
	workspaceReviewMethod.Serve(t.Peers, func(ctx context.Context, _ joinfile.ID, review workspaceReview) (*rpc.User, error) {
		token := workspaceissuer.Parse(review.Token)
		if token == nil {
			return nil, nil
		} else if !t.Placement.Owns(review.In) {
			return nil, &kv.MovingError{Cluster: string(review.In)}
		}
		who, err := t.Local(ctx, review.In, token)
		if who == nil {
			return nil, err
		}
		return new(rpc.UserOf(who)), nil
	})
}

// Authenticate is authn.ServerTokens.OfWorkspace.
func (t WorkspaceTokens) Authenticate(ctx context.Context, path logicalcluster.Path, raw string) (user.Info, error) {
	token := workspaceissuer.Parse(raw)
	if start, _ := path.Split(); token == nil || t.HomeOf(raw) != "" || !logicalcluster.ValidName(string(start)) || start.IsSystem() {
		return nil, nil
	}
	step, err := t.Follow(ctx, path)
	if err != nil {
		return nil, err
	}
	found, err := t.Locator.Locate(ctx, path, step)
	if err != nil || found.ID == logicalcluster.Unknown {
		return nil, err
	}
	var who user.Info
	err = t.Placement.Ask(ctx, found.ID, func(shard string) (err error) {
		if t.Local != nil && shard == t.Peers.Self.Name {
			who, err = t.Local(ctx, found.ID, token)
			return err
		}
		named, err := workspaceReviewMethod.Call(ctx, t.Peers, shard, workspaceReview{found.ID, raw})
		if err == nil && named != nil {
			who, err = workspaceissuer.Confine(named.Info(), found.ID) // a shard speaks only for its own workspace
		}
		return err
	})
	return who, err
}
