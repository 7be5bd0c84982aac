package lifecycle

import (
	"bytes"
	"strings"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// URLDeps are what URLs is given.
type URLDeps struct {
	Jobs       *jobs.Queue
	Placement  placement.Placement
	Clusters   *directory.Directory
	Workspaces *object.TypedStore[tenancy.Workspace]
	Types      *workspacetype.Types
	Shards     *scheduling.Shards
	// Self is the name of this shard.
	Self string
}

// URLs has the URLs in objects follow the addresses of the Shards. A job rewrites WorkspaceTypes. LogicalClusters
// and Workspaces are too many for that, and get theirs when they are read.
type URLs struct {
	deps URLDeps

	readdressing jobs.Kind
}

// NewURLs registers the job.
func NewURLs(deps URLDeps) *URLs {
	u := &URLs{deps: deps}
	u.readdressing = deps.Jobs.Register("addresses", u.readdress)
	return u
}

const addressesOfTypes = "types"

var addressesEpoch = kv.Epochs.Key("addresses")

// ObserveShard passes on a change of a Shard's addresses.
func (u *URLs) ObserveShard(tx *kv.Tx, change object.Change) error {
	var specs [2]core.ShardSpec
	for i, stored := range []*object.Stored{change.Old, change.New} {
		shard, err := u.deps.Shards.Store.Open(stored)
		if err != nil {
			return err
		}
		if shard != nil {
			specs[i] = shard.Spec
		}
	}
	if change.Name == u.deps.Self && change.Old == nil {
		return nil // nothing has been published yet
	}
	if specs[0].VirtualWorkspaceURL != specs[1].VirtualWorkspaceURL {
		u.readdressing.AddAndRun(tx, addressesOfTypes)
	}
	if change.Old != nil && change.New != nil && specs[0].ExternalURL != specs[1].ExternalURL {
		tx.Put(addressesEpoch, nil)
	}
	return nil
}

// readdress rewrites the URLs in WorkspaceTypes, after a shard has come, moved or gone.
func (u *URLs) readdress(job *jobs.Job) error {
	if job.Args[0] != addressesOfTypes { // storage format 1 had the job rewrite LogicalClusters too
		return job.Update(func(tx *kv.Tx) error {
			tx.Put(addressesEpoch, nil)
			return job.Finish(tx)
		})
	}
	types := u.deps.Types.Store
	return job.Walk(types.Resource.All(), func(entry *kv.Entry) error {
		ref := object.RefOf(entry.Key)
		return job.Update(func(tx *kv.Tx) error { return types.Refresh(tx, ref.Cluster, "", ref.Name) })
	})
}

// Derivations give LogicalClusters and Workspaces the present URL of their shard.
func (u *URLs) Derivations() []object.Derivation {
	return []object.Derivation{
		u.deps.Clusters.Store.Derive(object.Derived[core.LogicalCluster]{
			Epoch: addressesEpoch, Outdated: u.hasOtherURL, Update: u.updateCluster,
			Concerns: func(stored *object.Stored) bool { return u.deps.Placement.Owns(stored.Cluster) },
		}),
		u.deps.Workspaces.Derive(object.Derived[tenancy.Workspace]{
			Epoch: addressesEpoch, Outdated: u.hasOtherURL, Update: u.updateWorkspace,
		}),
	}
}

const clustersPath = workspace.ClustersPath

// hasOtherURL takes either kind. Both name their shard in an annotation, and have one field URL.
func (u *URLs) hasOtherURL(r *kv.Reader, stored *object.Stored) (bool, error) {
	shards, err := u.deps.Shards.All(r)
	for _, shard := range shards {
		if bytes.Contains(stored.Data, []byte(`"`+workspace.ShardAnnotation+`":"`+shard.Name+`"`)) {
			return !bytes.Contains(stored.Data, []byte(`"URL":"`+shard.Spec.ExternalURL+clustersPath)), nil
		}
	}
	return true, err
}

func (u *URLs) updateCluster(r *kv.Reader, ref object.Ref, lc *core.LogicalCluster) error {
	shard, err := u.deps.Shards.Own(r)
	if err == nil {
		lc.Status.URL = workspace.URL(shard, ref.Cluster)
	}
	return err
}

// updateWorkspace leaves alone a Workspace that has no URL yet, or whose shard has been removed.
func (u *URLs) updateWorkspace(r *kv.Reader, _ object.Ref, ws *tenancy.Workspace) error {
	shards, err := u.deps.Shards.All(r)
	for _, shard := range shards {
		if at := strings.LastIndex(ws.Spec.URL, clustersPath); at >= 0 && shard.Name == ws.Annotations[workspace.ShardAnnotation] {
			ws.Spec.URL = shard.Spec.ExternalURL + ws.Spec.URL[at:]
		}
	}
	return err
}
