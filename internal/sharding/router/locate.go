package router

import (
	"context"
	"errors"
	"sync"

	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// guessedPaths bounds the paths whose ids a router remembers.
const guessedPaths = 20_000

var followMethod = rpc.Method[logicalcluster.Path, directory.Step]{Name: "follow", ForProxies: true}

// Router finds workspaces and forwards to them. It holds no index, only a cache of guesses that the shards correct.
type Router struct {
	peers *rpc.Peers
	// local follows a path in this shard's own store. A proxy has none.
	local    func(context.Context, logicalcluster.Path) (directory.Step, error)
	guesses  *cache.LRUExpireCache
	stopping <-chan struct{}
}

// NewRouter returns a proxy's router. The watches that it forwards end when stopping is closed.
func NewRouter(peers *rpc.Peers, stopping <-chan struct{}) *Router {
	return &Router{peers: peers, guesses: cache.NewLRUExpireCache(guessedPaths), stopping: stopping}
}

// Attach makes it the router of a shard, which also follows paths for other members.
func (r *Router) Attach(clusters *directory.Directory) *Router {
	r.local = func(ctx context.Context, path logicalcluster.Path) (directory.Step, error) {
		return clusters.Follow(clusters.Store.Objects().DB.Read(ctx), path)
	}
	clusters.Continue = func(reader *kv.Reader, path logicalcluster.Path, from directory.Step) (logicalcluster.ID, error) {
		found, err := r.locate(reader.Context(), path, from)
		return found.id, err
	}
	followMethod.Serve(r.peers, func(ctx context.Context, _ joinfile.ID, path logicalcluster.Path) (directory.Step, error) {
		if _, err := logicalcluster.ParsePath(string(path)); err != nil {
			return directory.Step{}, rpc.Refusal("%v", err)
		}
		return r.local(ctx, path)
	})
	return r
}

// location is a workspace with its shard. If there is no such workspace, the shard is one that can say so.
type location struct {
	id    logicalcluster.ID
	shard string
}

// locate walks a path from shard to shard, each of which knows the children of its own workspaces.
func (r *Router) locate(ctx context.Context, path logicalcluster.Path, step directory.Step) (location, error) {
	last := joinfile.Root.Name
	for range logicalcluster.MaxDepth + 1 {
		if step.ID == logicalcluster.Unknown {
			break
		}
		shard, err := r.peers.Owner(ctx, step.ID)
		if err == nil && r.peers.MemberList().Removed(shard) {
			break
		}
		if err == nil && step.Rest == "" {
			return location{step.ID, shard}, nil
		}
		if err == nil && r.peers.Suspect(shard) {
			if found, ok := r.search(ctx, path, shard); ok {
				return found, nil
			}
		}
		if err == nil {
			step, err = r.follow(ctx, shard, logicalcluster.Path(step.ID).Join(step.Rest))
		}
		if _, down := errors.AsType[*kv.Outage](err); down {
			if found, ok := r.search(ctx, path, shard); ok {
				return found, nil
			}
		}
		if err != nil {
			return location{}, err
		}
		last = shard
	}
	return location{logicalcluster.Unknown, last}, nil
}

func (r *Router) follow(ctx context.Context, shard string, path logicalcluster.Path) (directory.Step, error) {
	if r.local != nil && shard == r.peers.Self.Name {
		return r.local(ctx, path)
	}
	return followMethod.Call(ctx, r.peers, shard, path)
}

// search asks all other shards when one on the way is down: each also knows its own workspaces by their canonical paths.
func (r *Router) search(ctx context.Context, path logicalcluster.Path, down string) (found location, ok bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		askers sync.WaitGroup
		first  sync.Once
	)
	roster := r.peers.MemberList()
	for _, shard := range roster.Present() {
		if shard == down {
			continue
		}
		askers.Go(func() {
			// A shard that fails is one that did not have it. The caller reports the outage.
			if step, err := r.follow(ctx, shard, path); err == nil && step.Rest == "" &&
				step.ID != logicalcluster.Unknown && roster.Owner(step.ID) == shard {
				first.Do(func() { found, ok = location{step.ID, shard}, true })
				cancel()
			}
		})
	}
	askers.Wait()
	return found, ok
}
