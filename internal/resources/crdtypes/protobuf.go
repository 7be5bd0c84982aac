package crdtypes

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/coppice-dev/coppice/internal/base/inputlimit"
)

// Protobuf clients hold the upstream type, so that is what goes over the wire.
// These are the methods that the protobuf serializer looks for.

// Marshal encodes the definition as the upstream message.
func (d *CustomResourceDefinition) Marshal() ([]byte, error) { return d.Upstream().Marshal() }

// Unmarshal decodes the upstream message. A schema holds schemas, and the upstream decoder would follow them until its stack overflowed.
func (d *CustomResourceDefinition) Unmarshal(data []byte) error {
	if err := inputlimit.CheckProtobuf(data); err != nil {
		return err
	}
	var decoded apiextensionsv1.CustomResourceDefinition
	if err := decoded.Unmarshal(data); err != nil {
		return err
	}
	*d = *FromUpstream(&decoded)
	return nil
}

// Reset empties the definition.
func (d *CustomResourceDefinition) Reset() { *d = CustomResourceDefinition{} }

// Marshal encodes the list as the upstream message.
func (l *CustomResourceDefinitionList) Marshal() ([]byte, error) {
	out := apiextensionsv1.CustomResourceDefinitionList{ListMeta: l.ListMeta}
	for i := range l.Items {
		out.Items = append(out.Items, *l.Items[i].Upstream())
	}
	return out.Marshal()
}
