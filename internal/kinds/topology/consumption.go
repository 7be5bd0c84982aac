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

// An export has a witness for as long as it has consumers: a key that names one
// of them. So a binding that comes or goes reads one key, and counts no others.

var witnessKeys = kv.Indexes.In("consumed")

func witnessKey(id logicalcluster.ID, export string) kv.Key {
	return witnessKeys.Key(string(id), export)
}

func (c *Controller) installConsumption() {
	c.witnesses = kv.NewKeyProjection(func(_ context.Context, entry *kv.Entry) (kv.Key, int, error) {
		if entry == nil {
			return "", 0, nil
		}
		return kv.Key(entry.Value), len(entry.Value), nil
	})
}

// ObserveBinding has an export's slices follow the coming of its first consumer on this shard, and the going of its last.
func (c *Controller) ObserveBinding(tx *kv.Tx, change object.Change) error {
	binding, err := c.sharing.Bindings.Open(cmp.Or(change.New, change.Old))
	if err != nil {
		return err
	}
	id, export, key := apiexport.ConsumerOf(change.Cluster, binding)
	switch witness, err := c.witnesses.Get(&tx.Reader, witnessKey(id, export)); {
	case err != nil:
		return err
	case change.New == nil && witness == key:
		c.publishing.Add(tx, string(id), export)
	case change.New != nil && witness == "":
		c.publishing.AddAndRun(tx, string(id), export)
	}
	return nil
}

// findWitness keeps the export's witness, or chooses another, or finds that there is none.
func (c *Controller) findWitness(tx *kv.Tx, id logicalcluster.ID, export string) error {
	key := witnessKey(id, export)
	offering, errExport := c.sharing.Offering(&tx.Reader, id, export)
	witness, errWitness := c.witnesses.Get(&tx.Reader, key)
	if err := errors.Join(errExport, errWitness); err != nil {
		return err
	}
	var chosen kv.Key
	if offering != nil {
		var err error
		if chosen, err = tx.Any(offering.Consumers(), witness); err != nil {
			return err
		}
	}
	switch chosen {
	case witness:
	case "":
		tx.Delete(key)
	default:
		tx.Put(key, []byte(chosen))
	}
	return nil
}
