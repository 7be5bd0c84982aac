package foreign

import (
	"context"
	"encoding/json"
	"sync"

	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/member"
	"github.com/coppice-dev/coppice/internal/peer"
	"github.com/coppice-dev/coppice/internal/store"
)

var (
	// RosterUnit holds the roster, which every member follows.
	RosterUnit = Unit{Kind: "roster", Cluster: logical.Root}
	// RosterKey is where the root shard keeps it.
	RosterKey = store.Meta.Key("roster")
)

// EditRoster changes the roster, on the root shard.
func EditRoster(tx *store.Tx, change func(*peer.Roster) error) error {
	entry, err := tx.Get(RosterKey)
	if err != nil {
		return err
	}
	var before []byte
	if entry != nil {
		before = entry.Value
	}
	roster, err := peer.ParseRoster(before)
	if err == nil {
		err = change(roster)
	}
	if err != nil {
		return err
	}
	after, err := json.Marshal(roster)
	if string(after) != string(before) {
		tx.Put(RosterKey, after)
	}
	return err
}

// TrackRoster keeps the peers' roster equal to the stored one, until stop is called.
// A write of it so holds for the next request, as any other does.
func (c *Copies) TrackRoster(ctx context.Context) (stop func(), _ error) {
	kind := c.Kind(RosterUnit.Kind)
	kind.Permanent = func(Unit) bool { return true }
	kind.More = append(kind.More, func(*store.Reader, Unit) ([]store.Range, error) { return []store.Range{RosterKey}, nil })
	if !c.IsRoot() {
		c.Refresh = func(ctx context.Context) error { return c.Update(ctx, RosterUnit) }
	}

	db, key := c.objects.DB, Where(c, RosterUnit, RosterKey)
	var (
		mu   sync.Mutex
		seen int64
	)
	take := func(entry *store.Entry) error {
		mu.Lock()
		defer mu.Unlock()
		if entry == nil || entry.Revision <= seen {
			return nil
		}
		roster, err := peer.ParseRoster(entry.Value)
		if err == nil {
			seen = entry.Revision
			c.SetRoster(roster)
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
	unlisten, err := db.OnChange(db.Revision(), []store.Range{key}, func(event *store.Event) {
		if event != nil {
			if err := take(event.New); err != nil {
				klog.ErrorS(err, "Keeping the former roster")
			}
			return
		}
		go Until(lifetime, "Cannot read the roster", read)
	})
	if err != nil {
		end()
		return nil, err
	}
	return func() { unlisten(); end() }, read(ctx)
}

// Subscriber follows the roster for a member that has no store.
type Subscriber struct {
	peers *peer.Peers
	// save gets the text of each new roster.
	save func([]byte) error

	mu      sync.Mutex
	version string
}

// Subscribe returns a Subscriber, which has not yet fetched anything.
func Subscribe(peers *peer.Peers, save func(roster []byte) error) *Subscriber {
	s := &Subscriber{peers: peers, save: save}
	peers.Refresh = s.fetch
	return s
}

func (s *Subscriber) held() held {
	s.mu.Lock()
	defer s.mu.Unlock()
	return held{RosterUnit, s.version}
}

func (s *Subscriber) fetch(ctx context.Context) error {
	for {
		have := s.held()
		found, err := fetchMethod.Call(ctx, s.peers, member.Root.Name, have)
		if err != nil || len(found.Items) == 0 {
			return err
		}
		if replaced, err := s.replace(have.Version, found); err != nil || replaced {
			return err
		}
	}
}

// replace fails if another fetch has finished meanwhile, whose roster may be newer.
func (s *Subscriber) replace(before string, with content) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	roster, err := peer.ParseRoster(with.Items[0].Value)
	if err != nil || s.version != before {
		return false, err
	}
	s.version = with.Version
	s.peers.SetRoster(roster)
	return true, s.save(with.Items[0].Value)
}

// Follow runs until ctx ends.
func (s *Subscriber) Follow(ctx context.Context) {
	Persist(ctx, "Cannot follow the root shard; the roster stands", func() error {
		stale, err := awaitMethod.Call(ctx, s.peers, member.Root.Name, []held{s.held()})
		if len(stale) == 0 {
			return err
		}
		return s.fetch(ctx)
	})
}
