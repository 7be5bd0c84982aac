// Package shard joins servers into one installation: it finds the shard of a
// workspace, forwards to it, and asks it about its users' tokens and rights.
package shard

import (
	"context"
	"errors"
	"sync"

	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/coppice-dev/coppice/internal/cluster"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/member"
	"github.com/coppice-dev/coppice/internal/peer"
	"github.com/coppice-dev/coppice/internal/store"
)

// guessedPaths bounds the paths whose ids a router remembers.
const guessedPaths = 20_000

var followMethod = peer.Method[logical.Path, cluster.Step]{Name: "follow", ForProxies: true}

// Router finds workspaces and forwards to them. It holds no index, only a cache of guesses that the shards correct.
type Router struct {
	peers *peer.Peers
	// local follows a path in this shard's own store. A proxy has none.
	local    func(context.Context, logical.Path) (cluster.Step, error)
	guesses  *cache.LRUExpireCache
	stopping <-chan struct{}
}

// NewRouter returns a proxy's router. The watches that it forwards end when stopping is closed.
func NewRouter(peers *peer.Peers, stopping <-chan struct{}) *Router {
	return &Router{peers: peers, guesses: cache.NewLRUExpireCache(guessedPaths), stopping: stopping}
}

// Attach makes it the router of a shard, which also follows paths for other members.
func (r *Router) Attach(clusters *cluster.Directory) *Router {
	r.local = func(ctx context.Context, path logical.Path) (cluster.Step, error) {
		return clusters.Follow(clusters.Table.Store().DB.Read(ctx), path)
	}
	clusters.Continue = func(reader *store.Reader, path logical.Path, from cluster.Step) (logical.ID, error) {
		found, err := r.locate(reader.Context(), path, from)
		return found.id, err
	}
	followMethod.Serve(r.peers, func(ctx context.Context, _ member.ID, path logical.Path) (cluster.Step, error) {
		if _, err := logical.ParsePath(string(path)); err != nil {
			return cluster.Step{}, peer.Refusal("%v", err)
		}
		return r.local(ctx, path)
	})
	return r
}

// location is a workspace with its shard. If there is no such workspace, the shard is one that can say so.
type location struct {
	id    logical.ID
	shard string
}

// locate walks a path from shard to shard, each of which knows the children of its own workspaces.
func (r *Router) locate(ctx context.Context, path logical.Path, step cluster.Step) (location, error) {
	last := member.Root.Name
	for range logical.MaxDepth + 1 {
		if step.ID == logical.Unknown {
			break
		}
		shard, err := r.peers.Owner(ctx, step.ID)
		if err == nil && r.peers.Roster().Removed(shard) {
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
			step, err = r.follow(ctx, shard, logical.Path(step.ID).Join(step.Rest))
		}
		if _, down := errors.AsType[*store.Outage](err); down {
			if found, ok := r.search(ctx, path, shard); ok {
				return found, nil
			}
		}
		if err != nil {
			return location{}, err
		}
		last = shard
	}
	return location{logical.Unknown, last}, nil
}

func (r *Router) follow(ctx context.Context, shard string, path logical.Path) (cluster.Step, error) {
	if r.local != nil && shard == r.peers.Self.Name {
		return r.local(ctx, path)
	}
	return followMethod.Call(ctx, r.peers, shard, path)
}

// search asks all other shards when one on the way is down: each also knows its own workspaces by their canonical paths.
func (r *Router) search(ctx context.Context, path logical.Path, down string) (found location, ok bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		askers sync.WaitGroup
		first  sync.Once
	)
	roster := r.peers.Roster()
	for _, shard := range roster.Present() {
		if shard == down {
			continue
		}
		askers.Go(func() {
			// A shard that fails is one that did not have it. The caller reports the outage.
			if step, err := r.follow(ctx, shard, path); err == nil && step.Rest == "" && step.ID != logical.Unknown && roster.Owner(step.ID) == shard {
				first.Do(func() { found, ok = location{step.ID, shard}, true })
				cancel()
			}
		})
	}
	askers.Wait()
	return found, ok
}
