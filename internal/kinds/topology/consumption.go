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

func (c *controller) installConsumption() {
	c.witnesses = kv.NewKeyProjection(func(_ context.Context, entry *kv.Entry) (kv.Key, int, error) {
		if entry == nil {
			return "", 0, nil
		}
		return kv.Key(entry.Value), len(entry.Value), nil
	})
	c.env.Objects.AddObserver(c.observeBindings)
}

func (c *controller) observeBindings(tx *kv.Tx, ref object.Ref, old, next *object.Stored) error {
	if ref.Resource != c.sharing.Bindings.Resource {
		return nil
	}
	binding, err := c.sharing.Bindings.Open(cmp.Or(next, old))
	if err != nil {
		return err
	}
	id, export, key := apiexport.ConsumerOf(ref.Cluster, binding)
	switch witness, err := c.witnesses.Get(&tx.Reader, witnessKey(id, export)); {
	case err != nil:
		return err
	case next == nil && witness == key:
		c.publishing.Add(tx, string(id), export)
	case next != nil && witness == "":
		c.publishing.AddAndRun(tx, string(id), export)
	}
	return nil
}

// findWitness keeps the export's witness, or chooses another, or finds that there is none.
func (c *controller) findWitness(tx *kv.Tx, id logicalcluster.ID, export string) error {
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
