// Package rpc is how the members of an installation know, reach and verify each other.
package rpc

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/lru"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

const (
	// suspectFor is how long a failed call keeps a shard from being asked for what can be done without it.
	suspectFor = 3 * time.Second
	// verifiedCertificates bounds those whose signatures need no second check.
	verifiedCertificates = 1024
)

// Peers is one member's view of the others. It is safe for concurrent use once its methods are registered.
type Peers struct {
	// Self is this member.
	Self joinfile.ID
	// Refresh, if set, fetches the roster anew. It is called before a shard is taken to be unknown.
	Refresh func(context.Context) error

	hint     string
	identity func() *joinfile.Identity
	roster   atomic.Pointer[MemberList]
	// refused is the identity that got 401 for the last call to the root shard, if one did.
	refused  atomic.Pointer[joinfile.Identity]
	verified *lru.Cache
	methods  map[string]handler

	mu     sync.Mutex
	links  map[string]*link
	failed map[string]time.Time
}

// New returns the peers of the member whose present credentials identity returns.
func New(identity func() *joinfile.Identity) *Peers {
	self := identity().ID
	p := &Peers{
		Self: self, hint: logicalcluster.HintOf(self.Name), identity: identity, verified: lru.New(verifiedCertificates),
		methods: map[string]handler{}, links: map[string]*link{}, failed: map[string]time.Time{},
	}
	p.roster.Store(&MemberList{})
	ping.Serve(p, func(context.Context, joinfile.ID, struct{}) (struct{}, error) { return struct{}{}, nil })
	return p
}

// MemberList returns the latest that this member has heard of.
func (p *Peers) MemberList() *MemberList { return p.roster.Load() }

// SetMemberList takes up a new roster. It does not block.
func (p *Peers) SetMemberList(next *MemberList) {
	if previous := p.roster.Swap(next); !maps.Equal(previous.Revoked, next.Revoked) {
		p.Close() // a connection is verified only when it is made
	}
}

// Lapsed returns an error if this member's join file has expired, or the root shard has last refused it.
func (p *Peers) Lapsed() error {
	own := p.identity()
	if err := own.RefuseExpired(); err != nil || p.refused.Load() != own {
		return err
	}
	return errors.New("the root shard refuses the join file, which may have been revoked")
}

// IsRoot reports whether this member is the root shard.
func (p *Peers) IsRoot() bool { return p.Self == joinfile.Root }

// Alone reports whether no other shard has ever joined.
func (p *Peers) Alone() bool { return p.IsRoot() && len(p.MemberList().Shards) == 0 }

// Owns reports whether a workspace, if it exists, is on this shard. Each shard has its own system clusters.
func (p *Peers) Owns(id logicalcluster.ID) bool {
	switch {
	case p.Self.Role != joinfile.Shard:
		return false
	case p.IsRoot():
		return p.MemberList().Owner(id) == p.Self.Name
	}
	return id.Hint() == p.hint || id.IsSystem() || id == "" || id == logicalcluster.Wildcard || id == logicalcluster.Unknown
}

// Owner returns the shard on which a workspace would be.
func (p *Peers) Owner(ctx context.Context, id logicalcluster.ID) (string, error) {
	if p.Owns(id) {
		return p.Self.Name, nil
	}
	owner := p.MemberList().Owner(id)
	if owner != joinfile.Root.Name || id.Hint() == "" || id.Hint() == rootHint || p.Refresh == nil {
		return owner, nil
	}
	err := p.Refresh(ctx) // its shard may have joined a moment ago
	return p.MemberList().Owner(id), err
}

var rootHint = logicalcluster.HintOf(joinfile.Root.Name)

// Suspect reports whether the last call to a shard has just failed.
func (p *Peers) Suspect(shard string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.failed[shard]) < suspectFor
}

func (p *Peers) note(shard string, reached bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if reached {
		delete(p.failed, shard)
	} else {
		p.failed[shard] = time.Now()
	}
}

var ping = Method[struct{}, struct{}]{Name: "ping"}

// Answers reports whether a shard does so now.
func (p *Peers) Answers(ctx context.Context, shard string) bool {
	if shard == p.Self.Name {
		return true
	}
	_, err := ping.Call(ctx, p, shard, struct{}{})
	return err == nil
}
