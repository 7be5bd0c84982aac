package rpc

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/utils/lru"

	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

const (
	// suspectFor is how long a failed call keeps a shard from being asked for what can be done without it.
	suspectFor = 3 * time.Second
	// verifiedCertificates bounds those whose signatures need no second check.
	verifiedCertificates = 1024
)

// Peers is how one member reaches the others. It is safe for concurrent use once its methods are registered.
type Peers struct {
	// Self is this member.
	Self joinfile.ID

	refresh  func(context.Context) error
	identity func() *joinfile.Identity
	members  atomic.Pointer[MemberList]
	// refused is the identity that got 401 for the last call to the root shard, if one did.
	refused  atomic.Pointer[joinfile.Identity]
	verified *lru.Cache
	methods  map[string]handler
	// Failures counts the requests that have not reached a shard.
	Failures *prometheus.CounterVec

	mu     sync.Mutex
	links  map[string]*link
	failed map[string]time.Time
}

// New returns the peers of the member whose present credentials identity returns.
// refresh fetches the member list from the root shard, and has it passed to SetMemberList before it returns.
func New(identity func() *joinfile.Identity, refresh func(context.Context) error) *Peers {
	p := &Peers{
		Self: identity().ID, identity: identity, refresh: refresh, verified: lru.New(verifiedCertificates),
		methods: map[string]handler{}, links: map[string]*link{}, failed: map[string]time.Time{},
	}
	p.Failures = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "coppice_shard_unreachable_total", Help: "Requests of this member that have not reached a shard.",
	}, []string{"shard"})
	p.members.Store(&MemberList{})
	ping.Serve(p, func(context.Context, joinfile.ID, struct{}) (struct{}, error) { return struct{}{}, nil })
	return p
}

// MemberList returns the latest that this member has heard of.
func (p *Peers) MemberList() *MemberList { return p.members.Load() }

// SetMemberList takes up a new member list. It does not block.
func (p *Peers) SetMemberList(next *MemberList) {
	if previous := p.members.Swap(next); !maps.Equal(previous.Revoked, next.Revoked) {
		p.Close() // a connection is verified only when it is made
	}
}

// Refresh fetches the member list anew. The root shard's is always the latest.
func (p *Peers) Refresh(ctx context.Context) error {
	if p.IsRoot() {
		return nil
	}
	return p.refresh(ctx)
}

// NoRefresh is the refresh of peers that call only the root shard, whose address is in the join file.
func NoRefresh(context.Context) error { return nil }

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
		p.Failures.WithLabelValues(shard).Inc()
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
