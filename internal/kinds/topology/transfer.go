package topology

import (
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Slices returns the resource of endpoint slices.
func (c *Controller) Slices() object.Resource { return c.slices.Resource }

// IndexSlice returns the key that a slice's own hooks keep.
func (c *Controller) IndexSlice(stored *object.Stored) ([]kv.Key, error) {
	found, err := c.slices.Open(stored)
	if err != nil {
		return nil, err
	}
	return []kv.Key{indexKey(stored.Cluster, found)}, nil
}

// ReportsOf covers the reports on all exports of a workspace.
func ReportsOf(id logicalcluster.ID) []kv.Range { return []kv.Range{reportKeys.In(string(id))} }

// ObserveArrivedSlice has a slice that has come to this shard catch up with its export.
func (c *Controller) ObserveArrivedSlice(tx *kv.Tx, change object.Change) error {
	return c.slices.Refresh(tx, change.Cluster, "", change.Name)
}
