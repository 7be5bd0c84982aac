package placement

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/retry"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	retryEvery = 500 * time.Millisecond
	// awaitFor is how long a call waits for a change before it answers that there is none.
	awaitFor    = 30 * time.Second
	changesPage = 5000
	// startPatience is how long a member that starts waits for the root shard's relocations.
	startPatience = 5 * time.Second
)

// position is how far a member has followed the root shard. The zero position starts a listing.
type position struct {
	// From is where the listing goes on. It is empty once that is complete, and the changes after Revision come next.
	From     kv.Key `json:"from,omitempty"`
	Revision int64  `json:"revision,omitempty"`
}

func (p position) listing() bool { return p.Revision == 0 || p.From != "" }

type changes struct {
	Relocated []Relocated `json:"relocated,omitempty"`
	Next      position    `json:"next"`
}

var changesMethod = rpc.Method[position, changes]{Name: "relocations", ForProxies: true}

// add leaves out a workspace that its new shard may not serve yet. Another change follows when it does.
func (c *changes) add(entry *kv.Entry) error {
	stored, err := Parse(entry)
	if stored.Generation > 0 && stored.State != HandingOver {
		c.Relocated = append(c.Relocated, Relocated{idOf(entry.Key), stored.Public()})
	}
	return err
}

func (r *Registry) answerChanges(ctx context.Context, _ joinfile.ID, at position) (found changes, _ error) {
	if !at.listing() {
		found, err := r.awaitChanges(ctx, at.Revision)
		if errors.Is(err, kv.ErrCompacted) || errors.Is(err, kv.ErrTooSlow) {
			return changes{}, nil
		}
		return found, err
	}
	since := cmp.Or(at.Revision, r.db.Revision())
	page, err := r.db.Read(ctx).Page(kv.Relocations, kv.PageOptions{From: at.From, Limit: changesPage})
	for i := 0; err == nil && i < len(page.Entries); i++ {
		err = found.add(&page.Entries[i])
	}
	if err == nil {
		found.Next = position{page.Next(), since}
	}
	return found, err
}

func (r *Registry) awaitChanges(ctx context.Context, after int64) (found changes, _ error) {
	if after > r.db.Revision() {
		return found, kv.ErrCompacted // this shard has gone back
	}
	subscription, err := r.db.Subscribe(after, kv.Relocations)
	if err != nil {
		return found, err
	}
	defer subscription.Close()
	for timeout, waiting := time.After(awaitFor), true; waiting && len(found.Relocated) == 0; {
		select {
		case <-subscription.Ready():
		case <-timeout:
			waiting = false
		case <-ctx.Done():
			return found, ctx.Err()
		case <-r.stopping:
			return found, rpc.Outage(r.peers.Self.Name, context.Canceled)
		}
		events, through, err := subscription.Take(ctx)
		for i := 0; err == nil && i < len(events); i++ {
			err = found.add(events[i].New)
		}
		if err != nil {
			return found, err
		}
		found.Next.Revision = max(through, after)
	}
	return found, nil
}

// Follower follows the root shard's relocations for one member.
type Follower struct {
	peers *rpc.Peers
	take  func(context.Context, ...Relocated) error
	// afterListing, if set, gets the generation of each relocation that the root shard has.
	afterListing func(context.Context, map[logicalcluster.ID]int64) error

	at     position
	listed map[logicalcluster.ID]int64
}

// ProxyFollower returns the Follower of a member that has no store.
func (t *Table) ProxyFollower() *Follower {
	return &Follower{peers: t.peers, take: func(_ context.Context, all ...Relocated) error {
		for _, one := range all {
			t.Learn(one.ID, one.Relocation)
		}
		return nil
	}}
}

// CatchUp is called before the member serves. If the root shard is down, the shards that workspaces have left say where those are.
func (f *Follower) CatchUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	for f.at.listing() && !f.peers.Suspect(joinfile.Root.Name) {
		if err := f.step(ctx); err != nil {
			klog.V(2).InfoS("Starting without the root shard's relocations", "err", err)
			return
		}
	}
}

// Run follows until ctx ends.
func (f *Follower) Run(ctx context.Context) {
	retry.Forever(ctx, retryEvery, "Cannot follow where workspaces are moved", f.step)
}

func (f *Follower) step(ctx context.Context) error {
	found, err := changesMethod.Call(ctx, f.peers, joinfile.Root.Name, f.at)
	if err == nil {
		err = f.take(ctx, found.Relocated...)
	}
	if err == nil && f.at.listing() && f.afterListing != nil {
		err = f.noteListed(ctx, found)
	}
	if err == nil {
		f.at = found.Next
	}
	return err
}

func (f *Follower) noteListed(ctx context.Context, page changes) error {
	if f.at.Revision == 0 {
		f.listed = map[logicalcluster.ID]int64{}
	}
	for _, one := range page.Relocated {
		f.listed[one.ID] = one.Generation
	}
	if page.Next.listing() {
		return nil
	}
	err := f.afterListing(ctx, f.listed)
	if err == nil {
		f.listed = nil
	}
	return err
}
