package topology

import (
	"cmp"
	"context"
	"errors"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// An export has a consumer marker for as long as it has consumers: a key that names one
// of them. So a binding that comes or goes reads one key, and counts no others.

var markerKeys = kv.Indexes.In("consumed")

func markerKey(id logicalcluster.ID, export string) kv.Key {
	return markerKeys.Key(string(id), export)
}

func (c *Controller) installConsumption() {
	c.markers = kv.NewKeyProjection(func(_ context.Context, entry *kv.Entry) (kv.Key, int, error) {
		if entry == nil {
			return "", 0, nil
		}
		return kv.Key(entry.Value), len(entry.Value), nil
	})
}

// ObserveBinding has an export's slices follow the coming of its first consumer on this shard, and the going of its last.
func (c *Controller) ObserveBinding(tx *kv.Tx, change object.Change) error {
	binding, err := c.exports.Bindings.Open(cmp.Or(change.New, change.Old))
	if err != nil {
		return err
	}
	id, export, key := apiexport.ConsumerOf(change.Cluster, binding)
	switch marker, err := c.markers.Get(&tx.Reader, markerKey(id, export)); {
	case err != nil:
		return err
	case change.New == nil && marker == key:
		c.publishing.Add(tx, string(id), export)
	case change.New != nil && marker == "":
		c.publishing.AddAndRun(tx, string(id), export)
	}
	return nil
}

// renewMarker keeps the export's consumer marker, or chooses another, or finds that there is none.
func (c *Controller) renewMarker(tx *kv.Tx, id logicalcluster.ID, export string) error {
	key := markerKey(id, export)
	provided, errExport := c.exports.Provided(&tx.Reader, id, export)
	marker, errMarker := c.markers.Get(&tx.Reader, key)
	if err := errors.Join(errExport, errMarker); err != nil {
		return err
	}
	var chosen kv.Key
	if provided != nil {
		var err error
		if chosen, err = tx.Any(provided.Consumers(), marker); err != nil {
			return err
		}
	}
	switch chosen {
	case marker:
	case "":
		tx.Delete(key)
	default:
		tx.Put(key, []byte(chosen))
	}
	return nil
}
