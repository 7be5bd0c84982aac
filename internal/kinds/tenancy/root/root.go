package root

import (
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	migrationv1alpha1 "github.com/coppice-dev/coppice/apis/migration/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	topology "github.com/coppice-dev/coppice/apis/topology/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	corekinds "github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/move"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Deps are what the package is given.
type Deps struct {
	DB       *kv.DB
	Copies   *replication.Replicator
	Clusters *directory.Directory
	Core     *corekinds.Kinds
	Types    *workspacetype.Types
	Shards   *scheduling.Shards
	APIs     *apiexport.Kinds
	// Addresses and Labels are those of this server's Shard.
	Addresses core.ShardSpec
	Labels    map[string]string
	// Identities are those of the root's exports, by name.
	Identities map[string]string
}

// Workspace is the root workspace.
type Workspace struct{ deps Deps }

// New writes nothing: Bootstrap does, once the write pipeline is frozen.
func New(deps Deps) *Workspace { return &Workspace{deps} }

type rootExport struct {
	name, group string
	resources   []string
}

// migrationExport is the one that other shards need not know.
var migrationExport = rootExport{move.Export, migrationv1alpha1.SchemeGroupVersion.Group, []string{move.Plural}}

// rootExports provide the kinds of the tree itself.
var rootExports = []rootExport{
	{apiexport.TenancyExport, tenancy.SchemeGroupVersion.Group, []string{"workspaces", "workspacetypes"}},
	{apiexport.TopologyExport, topology.SchemeGroupVersion.Group, []string{"partitions", "partitionsets"}},
	{apiexport.ShardsExport, core.SchemeGroupVersion.Group, []string{"shards"}},
}

// Replicate copies, to a shard that has joined, all of the root that its workspaces stand on.
func (w *Workspace) Replicate(r *kv.Reader) error {
	sets := []replication.Set{scheduling.ShardsSet}
	for name := range workspacetype.Defaults {
		sets = append(sets, workspacetype.ID{Cluster: logicalcluster.Root, Name: name}.ReplicationSet())
	}
	if err := w.deps.Copies.Keep(r, sets...); err != nil {
		return err
	}
	for _, export := range rootExports {
		if err := w.deps.APIs.KeepExport(r, logicalcluster.Root, export.name); err != nil {
			return err
		}
	}
	return nil
}
