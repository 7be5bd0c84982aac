package fsck

import (
	"cmp"
	"encoding/json"
	"slices"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// exportName is the identity, the cluster and the name.
type exportName [3]string

func (e exportName) consumers() kv.Prefix { return bindingIndex.In(e[1], e[2], cut(e[0], 8)) }

func cut(text string, length int) string { return text[:min(len(text), length)] }

// boundName is a workspace with the origin of the objects that one of its bindings serves.
type boundName struct {
	cluster logicalcluster.ID
	origin  string
}

type recordFacts struct {
	Offers    []offerFacts
	Withdrawn bool
}

type offerFacts struct{ Hash string }

func (c *checker) gatherRecord(name exportName, value []byte) error {
	c.records[name] = &recordFacts{}
	return cmp.Or(json.Unmarshal(value, c.records[name]), c.versions.gatherRecord(name, value))
}

func (c *checker) gatherExport(stored *object.Stored) error {
	var export apis.APIExport
	err := json.Unmarshal(stored.Data, &export)
	if identity := export.Status.IdentityHash; identity != "" {
		c.exports[exportName{identity, string(stored.Cluster), stored.Name}] = true
	}
	return err
}

func (c *checker) gatherBinding(stored *object.Stored) error {
	var binding apis.APIBinding
	if err := json.Unmarshal(stored.Data, &binding); err != nil {
		return err
	}
	pin := exportName{
		binding.Annotations["internal.apis.kcp.io/identity"], binding.Status.APIExportClusterName, binding.Spec.Reference.Export.Name,
	}
	c.indexes[pin.consumers().Key(string(stored.Cluster), stored.Name)] = stored.Key()
	if pin[0] != "" {
		c.bound[boundName{stored.Cluster, cut(pin[0], 32)}] = true
		c.pinned[pin] = true
		c.versions.gatherBinding(stored, &binding, pin)
	}
	return nil
}

func (c *checker) gatherSlice(stored *object.Stored) error {
	var slice apisv1alpha1.APIExportEndpointSlice
	if err := json.Unmarshal(stored.Data, &slice); err != nil {
		return err
	}
	provider := slice.Annotations["internal.apis.kcp.io/export-cluster"]
	c.indexes[sliceIndex.Key(provider, slice.Spec.Export.Name, string(stored.Cluster), stored.Name)] = stored.Key()
	return nil
}

// checkRecords holds the records of exports against the exports, the bindings and the definitions.
func (c *checker) checkRecords() {
	settled := func(name exportName) bool { return !c.unsettled[[2]string(name[1:])] }
	for who, names := range map[string]map[exportName]bool{"its APIExport": c.exports, "an APIBinding": c.pinned} {
		for name := range names {
			if c.records[name] == nil && settled(name) {
				c.report(MissingKey, kv.Exports.Key(name[:]...), "%s needs this record", who)
			}
		}
	}
	for name, record := range c.records {
		key := kv.Exports.Key(name[:]...)
		for _, offer := range record.Offers {
			if definition := kv.Schemas.In(name[:]...).Key(offer.Hash); !c.has(definition) {
				c.report(MissingKey, definition, "%s needs this definition", key)
			}
		}
		switch {
		case !settled(name):
		case record.Withdrawn && len(c.below(name.consumers())) == 0:
			c.report(Orphaned, key, "its APIExport and its last APIBinding have gone")
		case !record.Withdrawn && c.owns(logicalcluster.ID(name[1])) && !c.exports[name] && !c.sealed[exports.String()]:
			c.report(Orphaned, key, "its APIExport does not exist")
		}
	}
	c.each(kv.Schemas, func(key kv.Key, parts []string) {
		name := exportName(parts)
		if record := c.records[name]; settled(name) && (record == nil || !slices.Contains(record.Offers, offerFacts{parts[3]})) {
			c.report(Orphaned, key, "no record names this definition")
		}
	})
}
