package crdtypes

import (
	stock "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/coppice-dev/coppice/internal/base/inputlimit"
)

// Protobuf clients hold the stock type, so that is what goes over the wire.
// These are the methods that the protobuf serializer looks for.

// Marshal encodes the definition as the stock message.
func (d *CustomResourceDefinition) Marshal() ([]byte, error) { return d.Stock().Marshal() }

// Unmarshal decodes the stock message. A schema holds schemas, and the stock decoder would follow them until its stack overflowed.
func (d *CustomResourceDefinition) Unmarshal(data []byte) error {
	if err := inputlimit.CheckProtobuf(data); err != nil {
		return err
	}
	var decoded stock.CustomResourceDefinition
	if err := decoded.Unmarshal(data); err != nil {
		return err
	}
	*d = *FromStock(&decoded)
	return nil
}

// Reset empties the definition.
func (d *CustomResourceDefinition) Reset() { *d = CustomResourceDefinition{} }

// Marshal encodes the list as the stock message.
func (l *CustomResourceDefinitionList) Marshal() ([]byte, error) {
	out := stock.CustomResourceDefinitionList{ListMeta: l.ListMeta}
	for i := range l.Items {
		out.Items = append(out.Items, *l.Items[i].Stock())
	}
	return out.Marshal()
}
