package transfer

import (
	"cmp"
	"slices"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Reveal completes a copy with its LogicalCluster, and has it come to light.
// also runs in the same transaction, which knows of no other shard.
func (t *Transfers) Reveal(r *kv.Reader, seal Seal, lc *core.LogicalCluster, also func(*kv.Tx) error) error {
	shard, err := t.deps.Shards.Own(r)
	if err != nil {
		return err
	}
	lc.ResourceVersion, lc.Status.URL = "", workspace.URL(shard, seal.ID)
	object.Annotate(lc, workspace.ShardAnnotation, shard.Name)
	store := t.deps.Clusters.Store
	stored := &object.Stored{Ref: store.Resource.Ref(seal.ID, "", lc.Name)}
	if stored.Value, err = store.Codec.Encode(lc); err != nil {
		return err
	}
	_, err = kv.Update(r.WithoutRemote(), func(tx *kv.Tx) error {
		if err := cmp.Or(seal.Require(tx), also(tx), t.deps.Objects.Place(tx, nil, stored)); err != nil {
			return err
		}
		if err := t.deps.Links.RelinkCluster(tx, seal.ID, lc); err != nil {
			return err
		}
		if lc.Spec.Owner != nil {
			t.deps.Links.NotifyLater(tx, seal.ID, lc.Spec.Owner)
		}
		t.settling.Add(tx, string(seal.ID))
		tx.Delete(kv.Hidden.Key(string(seal.ID)))
		return nil
	})
	return err
}

// SettlingKey exists while a workspace that has come to light is catching up with its shard. It must not leave before that.
func (t *Transfers) SettlingKey(id logicalcluster.ID) kv.Key { return t.settling.Key(string(id)) }

// settle starts what the kinds would have done on this shard, had the objects been created here.
func (t *Transfers) settle(job *jobs.Job) error {
	id := logicalcluster.ID(job.Args[0])
	if !t.deps.Placement.Owns(id) {
		return nil
	}
	if err := t.deps.Copies.DropOwn(job, id); err != nil {
		return err
	}
	observed := []kv.Prefix{stagedIn(id), directory.Resource.In(id, "")}
	for _, entry := range t.deps.Catalog.BuiltIn() {
		concerned := func(observer object.Observer) bool { return observer.For.Has(entry.Resource) }
		if prefix := entry.Resource.In(id, ""); slices.ContainsFunc(t.config.Arrived, concerned) && !slices.Contains(observed, prefix) {
			observed = append(observed, prefix)
		}
	}
	return job.RetryIfShardDown(job.WalkAll(observed, func(entry *kv.Entry) error {
		return job.Update(func(tx *kv.Tx) error {
			if !kv.Objects.Contains(entry.Key) {
				tx.Delete(entry.Key)
				return nil
			}
			stored, err := t.deps.Objects.Get(&tx.Reader, object.RefOf(entry.Key))
			if stored == nil {
				return err
			}
			used, err := t.addUsed(nil, stored)
			if err = cmp.Or(err, t.deps.Copies.Keep(&tx.Reader, used...)); err != nil {
				return err
			}
			return object.Notify(tx, t.config.Arrived, object.Change{Ref: stored.Ref, New: stored})
		})
	}))
}
