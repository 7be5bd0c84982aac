package lifecycle

import (
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// URLs has the URLs in LogicalClusters and WorkspaceTypes follow the addresses of the Shards.
type URLs struct {
	clusters *directory.Directory
	types    *object.TypedStore[tenancy.WorkspaceType]
	shards   *object.TypedStore[core.Shard]
	self     string

	readdressing jobs.Kind
}

// NewURLs registers the job. self is the name of this shard.
func NewURLs(queue *jobs.Queue, clusters *directory.Directory, types *workspacetype.Types, shards *scheduling.Shards, self string) *URLs {
	u := &URLs{clusters: clusters, types: types.Store, shards: shards.Store, self: self}
	u.readdressing = queue.Register("addresses", u.readdress)
	return u
}

const addressesOfTypes, addressesOfClusters = "types", "clusters"

// ObserveShard starts the job if a Shard's addresses have changed.
func (u *URLs) ObserveShard(tx *kv.Tx, change object.Change) error {
	var specs [2]core.ShardSpec
	for i, stored := range []*object.Stored{change.Old, change.New} {
		shard, err := u.shards.Open(stored)
		if err != nil {
			return err
		}
		if shard != nil {
			specs[i] = shard.Spec
		}
	}
	own := change.Name == u.self
	if own && change.Old == nil {
		return nil // nothing has been published yet
	}
	if specs[0].VirtualWorkspaceURL != specs[1].VirtualWorkspaceURL {
		u.readdressing.AddAndRun(tx, addressesOfTypes)
	}
	if own && specs[0].ExternalURL != specs[1].ExternalURL {
		u.readdressing.AddAndRun(tx, addressesOfClusters)
	}
	return nil
}

// readdress rewrites the URLs that objects publish, after a shard has come, moved or gone.
func (u *URLs) readdress(job *jobs.Job) error {
	resource, refresh := u.clusters.Store.Resource, u.clusters.Store.Refresh
	if job.Args[0] == addressesOfTypes {
		resource, refresh = u.types.Resource, u.types.Refresh
	}
	return job.Walk(resource.All(), func(entry *kv.Entry) error {
		ref := object.RefOf(entry.Key)
		return job.Update(func(tx *kv.Tx) error { return refresh(tx, ref.Cluster, "", ref.Name) })
	})
}
