package router

import (
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

// guessedPaths bounds the paths whose ids a router remembers.
const guessedPaths = 20_000

// Router finds workspaces and forwards to them.
type Router struct {
	peers    *rpc.Peers
	owners   placement.Placement
	locator  *directory.Locator
	guesses  *cache.LRUExpireCache
	stopping <-chan struct{}
}

// NewRouter returns a router. The watches that it forwards end when stopping is closed.
func NewRouter(peers *rpc.Peers, owners placement.Placement, locator *directory.Locator, stopping <-chan struct{}) *Router {
	return &Router{peers: peers, owners: owners, locator: locator, guesses: cache.NewLRUExpireCache(guessedPaths), stopping: stopping}
}
