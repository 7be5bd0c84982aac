package fsck

import (
	"context"
	"fmt"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/workloads"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// The resources that other keys depend on.
var (
	logicalClusters = object.BuiltIn("core.kcp.io", "logicalclusters")
	namespaces      = object.BuiltIn("", "namespaces")
	events          = object.BuiltIn("", "events")
	quotas          = object.BuiltIn("", "resourcequotas")
	crds            = object.BuiltIn("apiextensions.k8s.io", "customresourcedefinitions")
	exports         = object.BuiltIn("apis.kcp.io", "apiexports")
	bindings        = object.BuiltIn("apis.kcp.io", "apibindings")
	endpointSlices  = object.BuiltIn("apis.kcp.io", "apiexportendpointslices")
)

// workspaces are bound, so their origin differs between installations.
const workspaces = "workspaces.tenancy.kcp.io"

func clusterKey(id logicalcluster.ID) kv.Key {
	return logicalClusters.Ref(id, "", core.LogicalClusterName).Key()
}

// open returns nil for an object that is encrypted, if its keys have not been given.
func (c *checker) open(ctx context.Context, entry *kv.Entry) (*object.Stored, error) {
	stored, err := (&object.Store{}).Open(ctx, entry)
	if err != nil {
		return nil, err
	}
	if c.encryption.Withheld(stored.Data) {
		c.Sealed++
		c.sealed[stored.Resource.String()] = true
		return nil, nil
	}
	if c.encryption != nil {
		if stored, err = (&object.Store{Transformer: c.encryption.Transformer}).Open(ctx, entry); err != nil {
			return nil, err
		}
	}
	meta, err := stored.Meta()
	if err == nil && (meta.Name != stored.Name || meta.Namespace != stored.Namespace) {
		err = fmt.Errorf("it holds an object named %s in the namespace %s", meta.Name, meta.Namespace)
	}
	return stored, err
}

func (c *checker) gatherObject(ctx context.Context, entry *kv.Entry) error {
	if ref := object.RefOf(entry.Key); ref.Resource == quotas {
		c.quotas[ref.Cluster]++
	}
	stored, err := c.open(ctx, entry)
	if err != nil || stored == nil {
		return err
	}
	meta, err := stored.Meta()
	if err != nil {
		return err
	}
	if err := c.versions.gatherObject(stored); err != nil {
		return err
	}
	if err := c.access.gather(stored); err != nil {
		return err
	}
	for _, owner := range meta.OwnerReferences {
		blocking := "n"
		if owner.BlockOwnerDeletion != nil && *owner.BlockOwnerDeletion {
			blocking = "b"
		}
		c.indexes[ownerIndex.In(string(stored.Cluster), kv.Hash(string(owner.UID)),
			blocking).Key(kv.Objects.Split(entry.Key)...)] = entry.Key
	}
	if stored.Resource.IsBuiltIn() && meta.Annotations[tenancy.ManifestOfAnnotation] != "" {
		c.indexes[manifestIndex.In(string(stored.Cluster)).Key(kv.Objects.Split(entry.Key)...)] = entry.Key
	}
	switch resource := stored.Resource; {
	case resource == events:
		c.indexes[eventIndex.Key(meta.Annotations["events.internal.kcp.io/changed"],
			string(stored.Cluster), stored.Namespace, stored.Name)] = entry.Key
	case resource == logicalClusters:
		return c.gatherCluster(stored)
	case resource.IsBound() && resource.String() == workspaces:
		c.gatherWorkspace(stored.Ref, meta)
		if workspace.ProtectedPath(meta) != "" {
			c.indexes[workspace.Protections.Key(string(stored.Cluster), stored.Name)] = entry.Key
		}
	case resource == exports:
		return c.gatherExport(stored)
	case resource == bindings:
		return c.gatherBinding(stored)
	case resource == endpointSlices:
		return c.gatherSlice(stored)
	case resource == namespaces, resource == workloads.PlacementResource:
		keys, err := workloads.Index(stored)
		for _, key := range keys {
			c.indexes[key] = entry.Key
		}
		return err
	}
	return nil
}

// checkObjects finds the objects that have outlived a container: their workspace, namespace, CRD or binding.
func (c *checker) checkObjects() {
	c.each(kv.Objects, func(key kv.Key, parts []string) {
		ref, origin := object.RefOf(key), parts[2]
		id, resource := ref.Cluster, ref.Resource
		local := resource == object.Local(resource.Group, resource.Name)
		switch crd := resource.Name + "." + parts[0]; {
		case !local && !resource.IsBuiltIn() && !resource.IsBound():
			c.report(Unknown, key, "%s is no origin", origin)
		case !id.IsSystem() && !c.has(clusterKey(id)):
			c.report(Orphaned, key, "its workspace has no LogicalCluster")
		case ref.Namespace != "" && !c.has(namespaces.Ref(id, "", ref.Namespace).Key()):
			c.report(Orphaned, key, "its namespace does not exist")
		case local && !c.has(crds.Ref(id, "", crd).Key()):
			c.report(Orphaned, key, "its CRD %s does not exist", crd)
		case resource.IsBound() && !c.bound[boundName{id, origin}] && !c.sealed[bindings.String()]:
			c.report(Orphaned, key, "no APIBinding in its workspace has its identity")
		}
	})
}
