package replication

import (
	"context"
	"encoding/json"
	"sync"

	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/retry"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

var (
	// MemberListSet holds the member list, which every member follows.
	MemberListSet = Set{Kind: "roster", Cluster: logicalcluster.Root}
	// MemberListKey is where the root shard keeps it.
	MemberListKey = kv.Meta.Key("roster")
)

// memberListKind is the one kind that is known before Freeze, since a shard needs the member list to join.
var memberListKind = Kind{
	Permanent: func(Set) bool { return true },
	More: []func(*kv.Reader, Set) ([]kv.Range, error){
		func(*kv.Reader, Set) ([]kv.Range, error) { return []kv.Range{MemberListKey}, nil },
	},
}

// EditMemberList changes the member list, on the root shard.
func EditMemberList(tx *kv.Tx, change func(*rpc.MemberList) error) error {
	entry, err := tx.Get(MemberListKey)
	if err != nil {
		return err
	}
	var before []byte
	if entry != nil {
		before = entry.Value
	}
	list, err := rpc.ParseMemberList(before)
	if err == nil {
		err = change(list)
	}
	if err != nil {
		return err
	}
	after, err := json.Marshal(list)
	if string(after) != string(before) {
		tx.Put(MemberListKey, after)
	}
	return err
}

// RefreshMemberList copies the root shard's member list into the store, where TrackMemberList finds it.
func (c *Replicator) RefreshMemberList(ctx context.Context) error {
	return c.update(c.db.Read(ctx), MemberListSet)
}

// TrackMemberList keeps the peers' member list equal to the stored one, until stop is called.
// A write of it so holds for the next request, as any other does.
func (c *Replicator) TrackMemberList(ctx context.Context) (stop func(), _ error) {

	db, key := c.db, Where(c, MemberListSet, MemberListKey)
	var (
		mu   sync.Mutex
		seen int64
	)
	take := func(entry *kv.Entry) error {
		mu.Lock()
		defer mu.Unlock()
		if entry == nil || entry.Revision <= seen {
			return nil
		}
		list, err := rpc.ParseMemberList(entry.Value)
		if err == nil {
			seen = entry.Revision
			c.peers.SetMemberList(list)
		}
		return err
	}
	read := func(ctx context.Context) error {
		entry, err := db.Read(ctx).Get(key)
		if err != nil {
			return err
		}
		return take(entry)
	}
	lifetime, end := context.WithCancel(context.WithoutCancel(ctx))
	unlisten, err := db.OnChange(db.Revision(), []kv.Range{key}, func(event *kv.Event) {
		if event != nil {
			if err := take(event.New); err != nil {
				klog.ErrorS(err, "Keeping the former member list")
			}
			return
		}
		go retry.Until(lifetime, RetryEvery, "Cannot read the member list", read)
	})
	if err != nil {
		end()
		return nil, err
	}
	return func() { unlisten(); end() }, read(ctx)
}

// Subscriber follows the member list for a member that has no store.
type Subscriber struct {
	peers *rpc.Peers
	// save gets the text of each new member list.
	save func([]byte) error

	mu      sync.Mutex
	version string
}

// NewSubscriber returns a Subscriber that has not yet fetched anything, and the peers that it keeps informed.
func NewSubscriber(identity func() *joinfile.Identity, save func(list []byte) error) (*Subscriber, *rpc.Peers) {
	s := &Subscriber{save: save}
	s.peers = rpc.New(identity, s.fetch)
	return s, s.peers
}

func (s *Subscriber) held() held {
	s.mu.Lock()
	defer s.mu.Unlock()
	return held{MemberListSet, s.version}
}

func (s *Subscriber) fetch(ctx context.Context) error {
	for {
		have := s.held()
		found, err := fetchMethod.Call(ctx, s.peers, joinfile.Root.Name, have)
		if err != nil || len(found.Items) == 0 {
			return err
		}
		if replaced, err := s.replace(have.Version, found); err != nil || replaced {
			return err
		}
	}
}

// replace fails if another fetch has finished meanwhile, whose member list may be newer.
func (s *Subscriber) replace(before string, with content) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list, err := rpc.ParseMemberList(with.Items[0].Value)
	if err != nil || s.version != before {
		return false, err
	}
	s.version = with.Version
	s.peers.SetMemberList(list)
	return true, s.save(with.Items[0].Value)
}

// Follow runs until ctx ends.
func (s *Subscriber) Follow(ctx context.Context) {
	retry.Forever(ctx, RetryEvery, "Cannot follow the root shard; keeping the former member list", func(ctx context.Context) error {
		stale, err := awaitMethod.Call(ctx, s.peers, joinfile.Root.Name, []held{s.held()})
		if len(stale) == 0 {
			return err
		}
		return s.fetch(ctx)
	})
}
