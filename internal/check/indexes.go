package check

import (
	"strconv"

	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/store"
)

var (
	bindingIndex  = store.Indexes.In("binding")
	sliceIndex    = store.Indexes.In("slice")
	consumedIndex = store.Indexes.In("consumed")
	reachIndex    = store.Indexes.In("reach")
	linkIndex     = store.Indexes.In("link")
	conflictIndex = store.Indexes.In("conflict")
	typeIndex     = store.Indexes.In("type")
	manifestIndex = store.Indexes.In("manifest")
	tenantIndex   = store.Indexes.In("tenant")
	ownerIndex    = store.Indexes.In("owner")
	eventIndex    = store.Indexes.In("event")
	censusIndex   = store.Indexes.In("quotas")
	turnIndex     = store.Indexes.In("quota-turn")
)

func (c *checker) checkIndexes() {
	for id, cluster := range c.clusters {
		if owner := cluster.owner; owner != nil && !c.owns(owner.parent) {
			c.indexes[linkIndex.Key(string(id), string(owner.parent), owner.name)] = clusterKey(id)
		}
	}
	for id := range c.quotas {
		c.indexes[censusIndex.Key(string(id))] = store.Key(quotas.In(id, ""))
	}
	for key, of := range c.indexes {
		if !c.has(key) {
			c.report(MissingIndex, key, "%s needs it", of)
		}
	}

	derived := func(key store.Key, from object.Resource) {
		if _, wanted := c.indexes[key]; !wanted && !c.sealed[from.String()] {
			c.report(DanglingIndex, key, "none of the %s has this key", from)
		}
	}
	for prefix, from := range map[store.Prefix]object.Resource{
		bindingIndex: bindings, sliceIndex: endpointSlices, linkIndex: logicalClusters, typeIndex: logicalClusters, tenantIndex: logicalClusters, eventIndex: events,
	} {
		c.each(prefix, func(key store.Key, _ []string) { derived(key, from) })
	}
	c.each(ownerIndex, func(key store.Key, parts []string) {
		if dependent := store.Objects.Key(parts[3:]...); c.require(key, dependent) {
			derived(key, object.RefOf(dependent).Resource)
		}
	})
	c.each(manifestIndex, func(key store.Key, parts []string) {
		if given := store.Objects.Key(parts[1:]...); c.require(key, given) {
			derived(key, object.RefOf(given).Resource)
		}
	})
	c.each(censusIndex, func(key store.Key, parts []string) {
		if n := c.quotas[logical.ID(parts[0])]; n == 0 || c.values[key] != strconv.Itoa(n) {
			c.report(DanglingIndex, key, "it counts %.20s quotas, and there are %d", c.values[key], n)
		}
	})
	c.each(turnIndex, func(key store.Key, parts []string) {
		c.require(key, quotas.Ref(logical.ID(parts[0]), parts[1], parts[2]).Key())
	})
	c.each(conflictIndex, func(key store.Key, parts []string) {
		waiting := bindings
		if parts[1] == "crd" {
			waiting = crds
		}
		c.require(key, waiting.Ref(logical.ID(parts[0]), "", parts[2]).Key())
	})

	// One job keeps these two, after the change that outdates them.
	pending := func(parts []string) bool { return c.has(store.Work.Key("slices", parts[0], parts[1])) }
	c.each(consumedIndex, func(key store.Key, parts []string) {
		if !pending(parts) {
			c.require(key, store.Key(c.values[key]))
		}
	})
	c.each(reachIndex, func(key store.Key, parts []string) {
		if !pending(parts) {
			c.require(key, exports.Ref(logical.ID(parts[0]), "", parts[1]).Key())
		}
	})
}

// require reports an index whose target does not exist.
func (c *checker) require(index, target store.Key) (exists bool) {
	if exists = c.has(target); !exists {
		c.report(DanglingIndex, index, "%.300s does not exist", target)
	}
	return exists
}
