package placement

import (
	"context"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// Placement says where workspaces are, as one member sees it. It does not know whether they exist.
type Placement interface {
	// Owns reports whether a workspace is on this shard. Each shard has its own system clusters, and a proxy owns nothing.
	Owns(id logicalcluster.ID) bool
	// Owner returns the name of a workspace's shard. It may ask the root shard, since that shard may have joined a moment ago.
	Owner(ctx context.Context, id logicalcluster.ID) (string, error)
	// KnownOwner is Owner without asking anyone. It suits a workspace that this member has dealt with before.
	KnownOwner(id logicalcluster.ID) string
}
