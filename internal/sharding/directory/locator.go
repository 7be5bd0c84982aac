package directory

import (
	"context"
	"errors"
	"sync"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

var followMethod = rpc.Method[logicalcluster.Path, Step]{Name: "follow", ForProxies: true}

// Locator follows paths across shards. A shard has that of its Directory, and a proxy one from NewProxyLocator.
type Locator struct {
	peers     *rpc.Peers
	placement placement.Placement
	// local follows a path in this shard's own store. A proxy has none.
	local func(context.Context, logicalcluster.Path) (Step, error)
}

// NewProxyLocator returns the Locator of a member that has no store.
func NewProxyLocator(peers *rpc.Peers, owners placement.Placement) *Locator {
	return &Locator{peers: peers, placement: owners}
}

// answerFollow follows a path for another member.
func (l *Locator) answerFollow(ctx context.Context, _ joinfile.ID, path logicalcluster.Path) (Step, error) {
	if _, err := logicalcluster.ParsePath(string(path)); err != nil {
		return Step{}, rpc.Refusal("%v", err)
	}
	step, err := l.local(ctx, path)
	if err != nil || l.placement.Owns(step.ID) {
		step.Relocation = l.placement.Relocation(step.ID).Public()
		return step, err
	}
	moved, err := l.placement.Settled(ctx, step.ID)
	step.Relocation = moved.Public()
	return step, err
}

// Location is a workspace with its shard. If there is no such workspace, the shard is one that can say so.
type Location struct {
	ID    logicalcluster.ID
	Shard string
}

// Locate walks a path from shard to shard, each of which knows the children of its own workspaces.
func (l *Locator) Locate(ctx context.Context, path logicalcluster.Path, step Step) (Location, error) {
	last := joinfile.Root.Name
	for range logicalcluster.MaxDepth + placement.MaxHops {
		if step.ID == logicalcluster.Unknown {
			break
		}
		shard, err := l.placement.Owner(ctx, step.ID)
		if err == nil && l.peers.MemberList().Removed(shard) {
			break
		}
		if err == nil && step.Rest == "" {
			return Location{step.ID, shard}, nil
		}
		if err == nil && l.peers.Suspect(shard) {
			if found, ok := l.search(ctx, path, shard); ok {
				return found, nil
			}
		}
		if err == nil {
			step, err = l.follow(ctx, shard, logicalcluster.Path(step.ID).Join(step.Rest))
		}
		if _, down := errors.AsType[*kv.Outage](err); down {
			if found, ok := l.search(ctx, path, shard); ok {
				return found, nil
			}
		}
		if err != nil {
			return Location{}, err
		}
		last = shard
	}
	return Location{logicalcluster.Unknown, last}, nil
}

func (l *Locator) follow(ctx context.Context, shard string, path logicalcluster.Path) (Step, error) {
	if l.local != nil && shard == l.peers.Self.Name {
		return l.local(ctx, path)
	}
	step, err := followMethod.Call(ctx, l.peers, shard, path)
	l.placement.Learn(step.ID, step.Relocation)
	return step, err
}

// search asks all other shards when one on the way is down: each also knows its own workspaces by their canonical paths.
func (l *Locator) search(ctx context.Context, path logicalcluster.Path, down string) (found Location, ok bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		askers sync.WaitGroup
		first  sync.Once
	)
	for _, shard := range l.peers.MemberList().Present() {
		if shard == down {
			continue
		}
		askers.Go(func() {
			// A shard that fails is one that did not have it. The caller reports the outage.
			step, err := l.follow(ctx, shard, path)
			if err == nil && step.Rest == "" && step.ID != logicalcluster.Unknown && l.placement.KnownOwner(step.ID) == shard {
				first.Do(func() { found, ok = Location{step.ID, shard}, true })
				cancel()
			}
		})
	}
	askers.Wait()
	return found, ok
}
