package placement

import (
	"context"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

var rootHint = logicalcluster.HintOf(joinfile.Root.Name)

// ByID returns the Placement in which the first characters of an id, its hint, name the shard.
// The root shard owns every id that no other shard's hint starts.
func ByID(peers *rpc.Peers) Placement {
	return &byID{peers: peers, hint: logicalcluster.HintOf(peers.Self.Name)}
}

type byID struct {
	peers *rpc.Peers
	hint  string
}

func (p *byID) Owns(id logicalcluster.ID) bool {
	switch {
	case p.peers.Self.Role != joinfile.Shard:
		return false
	case p.peers.IsRoot():
		return p.KnownOwner(id) == joinfile.Root.Name
	}
	return id.Hint() == p.hint || id.IsSystem() || id == "" || id == logicalcluster.Wildcard || id == logicalcluster.Unknown
}

func (p *byID) Owner(ctx context.Context, id logicalcluster.ID) (string, error) {
	if p.Owns(id) {
		return p.peers.Self.Name, nil
	}
	owner := p.KnownOwner(id)
	if owner != joinfile.Root.Name || id.Hint() == "" || id.Hint() == rootHint {
		return owner, nil
	}
	err := p.peers.Refresh(ctx)
	return p.KnownOwner(id), err
}

func (p *byID) KnownOwner(id logicalcluster.ID) string { return p.peers.MemberList().Owner(id) }
