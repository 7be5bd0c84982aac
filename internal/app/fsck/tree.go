package fsck

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// defaultTypes have no index.
var defaultTypes = []string{"root:universal", "root:root", "root:organization", "root:team", "root:home"}

type workspaceName struct {
	parent logicalcluster.ID
	name   string
}

type workspaceFacts struct {
	key kv.Key
	uid types.UID
	// id is empty until it has been scheduled.
	id logicalcluster.ID
	// holds is set while it has the finalizer that goes with its LogicalCluster.
	holds bool
}

type clusterFacts struct {
	path logicalcluster.Path
	// owner is nil if no Workspace stands for it, as for the root and homes.
	owner    *workspaceName
	ownerUID types.UID
	// forgotten is set once the parent's shard has said that it knows no such child. The path is then free.
	forgotten bool
}

func (c *checker) gatherWorkspace(ref object.Ref, meta *metav1.ObjectMeta) {
	c.workspaces[workspaceName{ref.Cluster, ref.Name}] = &workspaceFacts{
		key: ref.Key(), uid: meta.UID, id: logicalcluster.ID(meta.Annotations["internal.tenancy.kcp.io/cluster"]),
		holds: slices.Contains(meta.Finalizers, "core.kcp.io/logicalcluster"),
	}
}

func (c *checker) gatherCluster(stored *object.Stored) error {
	var lc core.LogicalCluster
	if err := json.Unmarshal(stored.Data, &lc); err != nil {
		return err
	}
	facts := &clusterFacts{
		path:      logicalcluster.Path(cmp.Or(lc.Annotations[core.PathAnnotation], string(stored.Cluster))),
		forgotten: lc.Status.Conditions.Get("WorkspaceLinked") != nil,
	}
	if owner := lc.Spec.Owner; owner != nil {
		facts.owner, facts.ownerUID = &workspaceName{logicalcluster.ID(owner.Cluster), owner.Name}, owner.UID
	}
	c.clusters[stored.Cluster] = facts
	if tenant := lc.Annotations["internal.tenancy.kcp.io/tenant"]; tenant != "" {
		c.indexes[tenantIndex.Key(tenant, string(stored.Cluster))] = stored.Key()
	}
	for pinned := range strings.SplitSeq(lc.Annotations["internal.tenancy.kcp.io/type-ids"]+","+
		lc.Annotations["internal.tenancy.kcp.io/later-type-ids"], ",") {
		if home, name, ok := strings.Cut(pinned, ":"); ok && !slices.Contains(defaultTypes, pinned) {
			c.indexes[typeIndex.Key(home, name, string(stored.Cluster))] = stored.Key()
		}
	}
	return nil
}

// checkTree follows each link between a Workspace, its path and its LogicalCluster from both ends, as far as it lies on this shard.
func (c *checker) checkTree() {
	if c.sealed[logicalClusters.String()] || c.sealed[workspaces] {
		return
	}
	requirePath := func(of kv.Key, path logicalcluster.Path, id logicalcluster.ID) {
		if key := kv.Paths.Key(string(path)); c.values[key] != string(id) {
			c.report(BrokenLink, of, "%s does not lead to %s", key, id)
		}
	}
	for id, cluster := range c.clusters {
		if _, hasKey := cluster.path.Parent(); hasKey && !cluster.forgotten {
			requirePath(clusterKey(id), cluster.path, id)
		}
		if owner := cluster.owner; owner != nil && c.owns(owner.parent) {
			if ws := c.workspaces[*owner]; ws == nil || ws.uid != cluster.ownerUID || ws.id != id {
				c.report(BrokenLink, clusterKey(id), "no Workspace %s in %s stands for it", owner.name, owner.parent)
			}
		}
	}
	elsewhere := map[logicalcluster.ID]logicalcluster.Path{}
	for name, ws := range c.workspaces {
		switch cluster, parent := c.clusters[ws.id], c.clusters[name.parent]; {
		case ws.id == "" || parent == nil:
		case !c.owns(ws.id):
			elsewhere[ws.id] = parent.path.Join(name.name)
			if ws.holds {
				requirePath(ws.key, elsewhere[ws.id], ws.id)
			}
		case ws.holds && (cluster == nil || cluster.ownerUID != ws.uid):
			c.report(BrokenLink, ws.key, "it has no LogicalCluster in %s", ws.id)
		}
	}
	c.each(kv.Paths, func(key kv.Key, parts []string) {
		id := logicalcluster.ID(c.values[key])
		path := elsewhere[id]
		if cluster := c.clusters[id]; cluster != nil {
			path = cluster.path
		}
		if string(path) != parts[0] {
			c.report(BrokenLink, key, "it leads to %.100s, which is no workspace of that path", id)
		}
	})
}
