// Package accessapi serves the access API: which workspaces a user can enter, and who can enter a workspace.
//
// Start with index.go, which keeps keys by subject in step with the ClusterRoleBindings. Those keys only nominate: candidates.go reads
// them in the order of paths, and shard.go has the real authorizer confirm each, so a stale key can never tell of a workspace.
// workspaces.go asks all shards and merges their pages. subjects.go answers the question from the other side.
package accessapi

import (
	"context"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/policy/authz"
	"github.com/coppice-dev/coppice/internal/policy/rbac"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Deps are what the package is given.
type Deps struct {
	Objects    *object.Store
	Jobs       *jobs.Queue
	Peers      *rpc.Peers
	Placement  placement.Placement
	Clusters   *directory.Directory
	Policy     *rbac.Policy
	Authorizer *authz.Authorizer
}

// API answers for one shard, and asks the others.
type API struct {
	deps     Deps
	indexing jobs.Kind
}

// New registers the job and the members' method.
func New(deps Deps) *API {
	a := &API{deps: deps}
	a.indexing = deps.Jobs.Register(BackfillJob, a.backfill)
	listMethod.Serve(deps.Peers, func(ctx context.Context, _ joinfile.ID, q shardQuery) (shardPage, error) {
		return a.listHere(ctx, q, q.User.Info())
	})
	return a
}

// isServerAdmin reports a user who may learn of every tenant.
func isServerAdmin(who user.Info) bool {
	return userinfo.SubjectIn(logicalcluster.Unknown, who).In(userinfo.Masters, userinfo.Admins)
}
