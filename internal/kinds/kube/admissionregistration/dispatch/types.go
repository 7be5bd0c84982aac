package dispatch

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"

	"github.com/coppice-dev/coppice/internal/kinds/kube/admissionregistration"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// typeConverters tells mutating policies how the lists and maps of the written kind merge.
type typeConverters struct{ *write }

// Run implements patch.TypeConverterManager. There is nothing to poll.
func (typeConverters) Run(context.Context) {}

// GetTypeConverter implements patch.TypeConverterManager.
func (t typeConverters) GetTypeConverter(kind schema.GroupVersionKind) managedfields.TypeConverter {
	converter, err := t.find(kind)
	if err != nil {
		t.failure = err
	}
	return converter
}

func (t typeConverters) find(kind schema.GroupVersionKind) (converter managedfields.TypeConverter, err error) {
	// The request's own kind may be that of a subresource, such as a Scale. Any other is an equivalent of it.
	entry, version := t.entry, t.GetResource().Version
	if kind != t.GetKind() {
		version = kind.Version
		if entry, err = admissionregistration.FindKind(t.plugin.deps.Catalog, t.reader, t.cluster, kind); err != nil || entry == nil {
			return nil, err
		}
	}
	return t.plugin.typeConverters.Get(t.reader, entry.Hash+"/"+version, func(r *kv.Reader) (managedfields.TypeConverter, int, error) {
		schemas, err := admissionregistration.Schemas(r, entry, version)
		if err != nil {
			return nil, 0, err
		}
		// Descriptions, which a converter drops, are most of the JSON; this makes up for its maps.
		encoded, err := json.Marshal(schemas)
		if err != nil {
			return nil, 0, err
		}
		converter, err := managedfields.NewTypeConverter(schemas, false)
		return converter, 2 * len(encoded), err
	})
}
