package fsck

import (
	"strconv"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/workloads"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

var (
	bindingIndex    = kv.Indexes.In("binding")
	sliceIndex      = kv.Indexes.In("slice")
	consumedIndex   = kv.Indexes.In("consumed")
	reachIndex      = kv.Indexes.In("reach")
	linkIndex       = kv.Indexes.In("link")
	conflictIndex   = kv.Indexes.In("conflict")
	typeIndex       = kv.Indexes.In("type")
	manifestIndex   = kv.Indexes.In("manifest")
	tenantIndex     = kv.Indexes.In("tenant")
	ownerIndex      = kv.Indexes.In("owner")
	eventIndex      = kv.Indexes.In("event")
	quotaCountIndex = kv.Indexes.In("quotas")
	quotaLockIndex  = kv.Indexes.In("quota-turn")
	placementIndex  = kv.Indexes.In("placement")
	placedIndex     = kv.Indexes.In("placed")
)

func (c *checker) checkIndexes() {
	for id, cluster := range c.clusters {
		if owner := cluster.owner; owner != nil && !c.owns(owner.parent) {
			c.indexes[linkIndex.Key(string(id), string(owner.parent), owner.name)] = clusterKey(id)
		}
	}
	for id := range c.quotas {
		c.indexes[quotaCountIndex.Key(string(id))] = kv.Key(quotas.In(id, ""))
	}
	for key, of := range c.indexes {
		if !c.has(key) {
			c.report(MissingIndex, key, "%s needs it", of)
		}
	}

	derived := func(key kv.Key, from object.Resource) {
		if _, wanted := c.indexes[key]; !wanted && !c.sealed[from.String()] {
			c.report(DanglingIndex, key, "none of the %s has this key", from)
		}
	}
	for prefix, from := range map[kv.Prefix]object.Resource{
		bindingIndex: bindings, sliceIndex: endpointSlices, linkIndex: logicalClusters,
		typeIndex: logicalClusters, tenantIndex: logicalClusters, eventIndex: events,
		placementIndex: workloads.PlacementResource, placedIndex: namespaces,
		workspace.Protections: object.Bound(tenancy.SchemeGroupVersion.Group, "workspaces", ""),
	} {
		c.each(prefix, func(key kv.Key, _ []string) { derived(key, from) })
	}
	c.each(ownerIndex, func(key kv.Key, parts []string) {
		if dependent := kv.Objects.Key(parts[3:]...); c.require(key, dependent) {
			derived(key, object.RefOf(dependent).Resource)
		}
	})
	c.each(manifestIndex, func(key kv.Key, parts []string) {
		if given := kv.Objects.Key(parts[1:]...); c.require(key, given) {
			derived(key, object.RefOf(given).Resource)
		}
	})
	c.each(quotaCountIndex, func(key kv.Key, parts []string) {
		if n := c.quotas[logicalcluster.ID(parts[0])]; n == 0 || c.values[key] != strconv.Itoa(n) {
			c.report(DanglingIndex, key, "it counts %.20s quotas, and there are %d", c.values[key], n)
		}
	})
	c.each(quotaLockIndex, func(key kv.Key, parts []string) {
		c.require(key, quotas.Ref(logicalcluster.ID(parts[0]), parts[1], parts[2]).Key())
	})
	c.each(conflictIndex, func(key kv.Key, parts []string) {
		waiting := bindings
		if parts[1] == "crd" {
			waiting = crds
		}
		c.require(key, waiting.Ref(logicalcluster.ID(parts[0]), "", parts[2]).Key())
	})

	// One job keeps these two, after the change that outdates them.
	pending := func(parts []string) bool { return c.has(kv.Work.Key("slices", parts[0], parts[1])) }
	c.each(consumedIndex, func(key kv.Key, parts []string) {
		if !pending(parts) {
			c.require(key, kv.Key(c.values[key]))
		}
	})
	c.each(reachIndex, func(key kv.Key, parts []string) {
		if !pending(parts) {
			c.require(key, exports.Ref(logicalcluster.ID(parts[0]), "", parts[1]).Key())
		}
	})
}

// require reports an index whose target does not exist.
func (c *checker) require(index, target kv.Key) (exists bool) {
	exists = c.has(target)
	if !exists {
		c.report(DanglingIndex, index, "%.300s does not exist", target)
	}
	return exists
}
