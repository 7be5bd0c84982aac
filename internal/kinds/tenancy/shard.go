package tenancy

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// ShardsUnit is every shard's copy of all Shards.
var ShardsUnit = replication.Set{Kind: "shards", Cluster: logicalcluster.Root}

func (t *Tree) installShards() {
	t.shardView = object.Projection(t.shards, func(shard *core.Shard) (*core.Shard, error) { return shard, nil })
	t.shardList = object.ListProjection(t.shards, func(all []*core.Shard) ([]*core.Shard, error) { return all, nil })
	kinds.SetStorageHooks(t.env.Registry, t.shards,
		object.Hooks[core.Shard]{OnWrite: func(_ *kv.Tx, _ logicalcluster.ID, _, next *core.Shard) error {
			completeAddresses(&next.Spec)
			showCordon(next)
			return nil
		}})
	kinds.SetAdmissionHooks(t.env.Registry, t.shards,
		admissionchain.Hooks[core.Shard]{Validate: func(r *admissionchain.Request[core.Shard]) error {
			if r.Cluster != logicalcluster.Root && r.New != nil {
				return r.Forbid("Shards live in the root workspace")
			}
			if r.Cluster == logicalcluster.Root && r.New == nil {
				return t.admitRemoval(r)
			}
			return nil
		}})
	countMethod.Serve(t.env.Peers, t.countOn)
}

func completeAddresses(spec *core.ShardSpec) {
	spec.ExternalURL, spec.VirtualWorkspaceURL = cmp.Or(spec.ExternalURL, spec.BaseURL), cmp.Or(spec.VirtualWorkspaceURL, spec.BaseURL)
}

func showCordon(shard *core.Shard) {
	if _, closed := shard.Annotations[unschedulableAnnotation]; closed {
		shard.Status.Conditions.MarkFalse(core.ShardSchedulable, "Cordoned",
			conditions.SeverityInfo, "It has the annotation "+unschedulableAnnotation)
	} else {
		shard.Status.Conditions.MarkTrue(core.ShardSchedulable)
	}
}

// ownShard returns this server's Shard. While there is none, it makes one up from the options.
func (t *Tree) ownShard(r *kv.Reader) (*core.Shard, error) {
	name := t.env.Peers.Self.Name
	shard, err := t.shardView.Get(r, t.shards.Key(logicalcluster.Root, "", name))
	if err == nil && shard == nil {
		shard = &core.Shard{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: t.options.Shard}
		completeAddresses(&shard.Spec)
	}
	return shard, err
}

// AllShards returns the Shards by name, whether or not a server stands behind each. They are shared: do not modify them.
func (t *Tree) AllShards(r *kv.Reader) ([]*core.Shard, error) {
	return t.shardList.Get(r, t.shards.Resource.In(logicalcluster.Root, ""))
}

// joinedShards returns those of servers that have joined, with this one's first.
func (t *Tree) joinedShards(r *kv.Reader) ([]*core.Shard, error) {
	own, err := t.ownShard(r)
	if err != nil || t.env.Peers.Alone() {
		return []*core.Shard{own}, err
	}
	all, err := t.AllShards(r)
	joined, present := []*core.Shard{own}, t.env.Peers.MemberList().Present()
	for _, shard := range all {
		if shard.Name != own.Name && slices.Contains(present, shard.Name) {
			joined = append(joined, shard)
		}
	}
	return joined, err
}

// RegisterShard gives a server's Shard its present addresses, in the root. Labels and marks stay as admins have set them.
func (t *Tree) RegisterShard(tx *kv.Tx, name string, spec core.ShardSpec) error {
	shard, err := t.shards.Get(&tx.Reader, logicalcluster.Root, "", name)
	if err != nil {
		return err
	}
	if shard == nil {
		shard = &core.Shard{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	if spec.ExternalURL == "" && name != joinfile.Root.Name {
		// If users are sent to a proxy for the root, they are for its members too.
		root, err := t.ownShard(&tx.Reader)
		if err != nil {
			return err
		}
		if root.Spec.ExternalURL != root.Spec.BaseURL {
			spec.ExternalURL = root.Spec.ExternalURL
		}
	}
	shard.Spec = spec
	shard.Status.Conditions.MarkTrue(core.ShardReady)
	object.Label(shard, "name", name)
	return t.shards.Put(tx, logicalcluster.Root, shard)
}

// KeepRoot copies, to a shard that has joined, all of the root that its workspaces stand on.
func (t *Tree) KeepRoot(r *kv.Reader) error {
	units := []replication.Set{ShardsUnit}
	for name := range stockTypes {
		units = append(units, typeID{logicalcluster.Root, name}.unit())
	}
	if err := t.env.Copies.Keep(r, units...); err != nil {
		return err
	}
	for _, export := range rootExports {
		if err := t.sharing.KeepExport(r, logicalcluster.Root, export.name); err != nil {
			return err
		}
	}
	return nil
}

const addressesOfTypes, addressesOfClusters = "types", "clusters"

// ObserveShard has the URLs that objects publish follow a Shard's.
func (t *Tree) ObserveShard(tx *kv.Tx, change object.Change) error {
	var specs [2]core.ShardSpec
	for i, stored := range []*object.Stored{change.Old, change.New} {
		shard, err := t.shards.Open(stored)
		if err != nil {
			return err
		}
		if shard != nil {
			specs[i] = shard.Spec
		}
	}
	if change.New == nil {
		tx.Delete(heardKey(change.Name)) // links are given up while it is away
	}
	own := change.Name == t.env.Peers.Self.Name
	if own && change.Old == nil {
		return nil // nothing has been published yet
	}
	if specs[0].VirtualWorkspaceURL != specs[1].VirtualWorkspaceURL {
		t.readdressing.AddAndRun(tx, addressesOfTypes)
	}
	if own && specs[0].ExternalURL != specs[1].ExternalURL {
		t.readdressing.AddAndRun(tx, addressesOfClusters)
	}
	return nil
}

// readdress rewrites the URLs that objects publish, after a shard has come, moved or gone.
func (t *Tree) readdress(job *jobs.Job) error {
	resource, refresh := t.clusters.Store.Resource, t.clusters.Store.Refresh
	if job.Args[0] == addressesOfTypes {
		resource, refresh = t.types.Resource, t.types.Refresh
	}
	return job.Walk(resource.All(), func(entry *kv.Entry) error {
		ref := object.RefOf(entry.Key)
		return job.Update(func(tx *kv.Tx) error { return refresh(tx, ref.Cluster, "", ref.Name) })
	})
}
