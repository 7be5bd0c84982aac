package placement

import (
	"context"
	"slices"

	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/retry"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Registry keeps a shard's Table equal to the relocations in its store, and those in step with the root shard's.
type Registry struct {
	*Table
	db *kv.DB
	// OnDisplaced is called in the transaction that takes a workspace from this shard without a move of its own, as after a restore.
	// It is set during assembly.
	OnDisplaced func(tx *kv.Tx, id logicalcluster.ID) error
	stopping    <-chan struct{}
}

// Relocated is a workspace with its relocation, as members send it.
type Relocated struct {
	ID logicalcluster.ID `json:"id"`
	Relocation
}

var publishMethod = rpc.Method[[]Relocated, struct{}]{Name: "relocated"}

// NewRegistry takes a store that knows of no other shard, and answers other members. Their calls end when stopping is closed.
func NewRegistry(peers *rpc.Peers, db *kv.DB, stopping <-chan struct{}) *Registry {
	r := &Registry{Table: NewTable(peers), db: db, stopping: stopping}
	whereMethod.Serve(peers, func(ctx context.Context, _ joinfile.ID, id logicalcluster.ID) (Relocation, error) {
		found, err := r.Settled(ctx, id)
		return found.Public(), err
	})
	publishMethod.Serve(peers, func(ctx context.Context, _ joinfile.ID, all []Relocated) (struct{}, error) {
		return struct{}{}, r.Record(ctx, all...)
	})
	changesMethod.Serve(peers, r.answerChanges)
	return r
}

// Track reads the stored relocations, and follows them until stop is called. A write of one so holds for the next request.
func (r *Registry) Track(ctx context.Context) (stop func(), _ error) {
	lifetime, end := context.WithCancel(context.WithoutCancel(ctx))
	unlisten, err := r.db.OnChange(r.db.Revision(), []kv.Range{kv.Relocations}, func(event *kv.Event) {
		if event == nil {
			go retry.Until(lifetime, retryEvery, "Cannot read where workspaces have been moved", r.load)
			return
		}
		stored, err := Parse(event.New)
		if err != nil {
			klog.ErrorS(err, "Keeping a workspace's former location")
			return
		}
		stored.revision = event.Revision
		r.take(idOf(event.Key), stored)
	})
	if err != nil {
		end()
		return func() {}, err
	}
	return func() { unlisten(); end() }, r.load(ctx)
}

func idOf(key kv.Key) logicalcluster.ID { return logicalcluster.ID(kv.Relocations.Split(key)[0]) }

func (r *Registry) load(ctx context.Context) error {
	reader := r.db.Read(ctx)
	for entry, err := range reader.Scan(kv.Relocations) {
		if err != nil {
			return err
		}
		stored, err := Parse(entry)
		if err != nil {
			return err
		}
		r.take(idOf(entry.Key), stored)
	}
	// The key of a workspace that was frozen but never moved goes again, which may have been missed.
	for id, known := range r.relocations.Range {
		if known.(Relocation).Generation > 0 {
			continue
		}
		page, err := reader.Page(Key(id.(logicalcluster.ID)), kv.PageOptions{})
		if err != nil {
			return err
		}
		if len(page.Entries) == 0 {
			r.take(id.(logicalcluster.ID), Relocation{revision: page.Revision})
		}
	}
	return nil
}

// Record stores those of the relocations that are newer than this shard's.
func (r *Registry) Record(ctx context.Context, all ...Relocated) error {
	news := slices.DeleteFunc(slices.Clone(all), func(one Relocated) bool {
		known := r.Relocation(one.ID)
		return known.revision != 0 && known.Generation >= one.Generation
	})
	const together = 16
	for batch := range slices.Chunk(news, together) {
		_, err := r.db.Update(ctx, func(tx *kv.Tx) error {
			for _, one := range batch {
				if err := r.record(tx, one); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Registry) record(tx *kv.Tx, one Relocated) error {
	if !logicalcluster.ValidName(string(one.ID)) || one.ID == logicalcluster.Root || one.Shard == "" {
		return rpc.Refusal("%.100q cannot be moved to %.100q", one.ID, one.Shard)
	}
	return Edit(tx, one.ID, func(stored *Relocation) error {
		if one.Generation <= stored.Generation {
			return nil
		}
		*stored = one.Public()
		if r.Owns(one.ID) && one.Shard != r.peers.Self.Name {
			return r.OnDisplaced(tx, one.ID)
		}
		return nil
	})
}

// Publish tells the root shard, and through it every member, of relocations that this shard has stored.
func (r *Registry) Publish(ctx context.Context, all ...Relocated) error {
	if r.peers.IsRoot() {
		return nil
	}
	for batch := range slices.Chunk(all, changesPage) {
		if _, err := publishMethod.Call(ctx, r.peers, joinfile.Root.Name, batch); err != nil {
			return err
		}
	}
	return nil
}

// Follower returns what keeps this shard, which is not the root shard, in step with that.
func (r *Registry) Follower() *Follower {
	return &Follower{peers: r.peers, take: r.Record, afterListing: r.publishMissing}
}

// publishMissing tells the root shard again of what a restore has made it forget. It takes the generations that it has listed.
func (r *Registry) publishMissing(ctx context.Context, listed map[logicalcluster.ID]int64) error {
	var missing []Relocated
	for id, found := range r.relocations.Range {
		if own := found.(Relocation); own.revision != 0 && own.State != HandingOver && own.Generation > listed[id.(logicalcluster.ID)] {
			missing = append(missing, Relocated{id.(logicalcluster.ID), own.Public()})
		}
	}
	return r.Publish(ctx, missing...)
}
