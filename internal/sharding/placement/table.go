package placement

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

var rootHint = logicalcluster.HintOf(joinfile.Root.Name)

const (
	// switchPatience is how long a request waits for the switch of a move, which takes some milliseconds unless a shard is down.
	switchPatience = 5 * time.Second
	// MaxHops bounds the moves that one request follows.
	MaxHops = 4
)

// Table is the Placement of one member. It has all relocations in memory, as etcd has all keys.
type Table struct {
	peers *rpc.Peers
	hint  string

	relocations sync.Map // by logicalcluster.ID
	// mu is for those who change relocations. They close and replace changed.
	mu      sync.Mutex
	changed chan struct{}
}

// NewTable returns a table that knows of no relocation yet. The root shard owns every id that no other shard's hint starts.
func NewTable(peers *rpc.Peers) *Table {
	return &Table{peers: peers, hint: logicalcluster.HintOf(peers.Self.Name), changed: make(chan struct{})}
}

// Relocation implements Placement.
func (t *Table) Relocation(id logicalcluster.ID) Relocation {
	found, _ := t.relocations.Load(id)
	relocation, _ := found.(Relocation)
	return relocation
}

// Owns implements Placement.
func (t *Table) Owns(id logicalcluster.ID) bool {
	if t.peers.Self.Role != joinfile.Shard {
		return false
	}
	switch moved := t.Relocation(id); {
	case moved.Shard != "":
		return moved.Shard == t.peers.Self.Name
	case t.peers.IsRoot():
		return t.peers.MemberList().Owner(id) == joinfile.Root.Name
	}
	return id.Hint() == t.hint || id.IsSystem() || id == "" || id == logicalcluster.Wildcard || id == logicalcluster.Unknown
}

// KnownOwner implements Placement.
func (t *Table) KnownOwner(id logicalcluster.ID) string {
	return cmp.Or(t.Relocation(id).Shard, t.peers.MemberList().Owner(id))
}

// Owner implements Placement.
func (t *Table) Owner(ctx context.Context, id logicalcluster.ID) (string, error) {
	if t.Owns(id) {
		return t.peers.Self.Name, nil
	}
	if moved, err := t.Settled(ctx, id); err != nil || moved.Shard != "" {
		return moved.Shard, err
	}
	owner := t.KnownOwner(id)
	if owner != joinfile.Root.Name || id.Hint() == "" || id.Hint() == rootHint {
		return owner, nil
	}
	err := t.peers.Refresh(ctx)
	return t.KnownOwner(id), err
}

// Settled implements Placement.
func (t *Table) Settled(ctx context.Context, id logicalcluster.ID) (Relocation, error) {
	if found := t.Relocation(id); found.State == "" {
		return found, nil
	}
	ctx, cancel := context.WithTimeout(ctx, switchPatience)
	defer cancel()
	for {
		t.mu.Lock()
		found, changed := t.Relocation(id), t.changed
		t.mu.Unlock()
		if found.State == "" {
			return found, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return found, &kv.MovingError{Cluster: string(id)}
		}
	}
}

// Learn implements Placement.
func (t *Table) Learn(id logicalcluster.ID, heard Relocation) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	known, isShard := t.Relocation(id), t.peers.Self.Role == joinfile.Shard
	if heard.Generation <= known.Generation || known.State != "" || t.Owns(id) || (isShard && heard.Shard == t.peers.Self.Name) {
		return false
	}
	t.relocations.Store(logicalcluster.ID(strings.Clone(string(id))), heard.Public())
	return true
}

// take follows this shard's store. It runs inside the broadcaster.
func (t *Table) take(id logicalcluster.ID, stored Relocation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch known := t.Relocation(id); {
	case stored.revision < known.revision:
		return
	case stored.Shard == "":
		t.relocations.Delete(id)
	default:
		t.relocations.Store(logicalcluster.ID(strings.Clone(string(id))), stored)
	}
	close(t.changed)
	t.changed = make(chan struct{})
}

// whereMethod asks a shard where a workspace has gone.
var whereMethod = rpc.Method[logicalcluster.ID, Relocation]{Name: "where", ForProxies: true}

// Ask implements Placement.
func (t *Table) Ask(ctx context.Context, id logicalcluster.ID, call func(shard string) error) error {
	for hops := 1; ; hops++ {
		shard, err := t.Owner(ctx, id)
		if err != nil {
			return err
		}
		if err = call(shard); err == nil || hops == MaxHops || !t.hasLeft(ctx, id, shard) {
			return err
		}
	}
}

func (t *Table) hasLeft(ctx context.Context, id logicalcluster.ID, shard string) bool {
	asksItself := t.peers.Self == joinfile.ID{Role: joinfile.Shard, Name: shard}
	if t.KnownOwner(id) == shard && !asksItself && !t.peers.Suspect(shard) {
		// After a failure the caller reports its own.
		if heard, err := whereMethod.Call(ctx, t.peers, shard, id); err == nil {
			t.Learn(id, heard)
		}
	}
	return t.KnownOwner(id) != shard
}
