package object

import (
	"errors"
	"fmt"
	"math"
)

// Encoding is the format of a stored object's data.
type Encoding byte

// The encodings. Their numbers are stored.
const (
	JSON Encoding = 1
	// Protobuf is the bare message, without the envelope that Kubernetes adds on the wire.
	Protobuf Encoding = 2
)

// Header says how to read an object's data. It is never encrypted.
type Header struct {
	Encoding Encoding
	// Version is the API version of the data, without its group.
	Version string
	// SchemaHash names the schema that the data has been pruned by, if any.
	SchemaHash string
}

// Value is an encoded object. Its data has no resourceVersion and no kcp.io/cluster.
type Value struct {
	Header
	Data []byte
}

// headerFormat is the first byte of each stored object.
const headerFormat = 1

var errDamagedHeader = errors.New("the value's header is damaged")

// marshal lays out the format, the encoding, two texts with a length byte each, and the data.
func (v Value) marshal() ([]byte, error) {
	out := make([]byte, 0, 4+len(v.Version)+len(v.SchemaHash)+len(v.Data))
	out = append(out, headerFormat, byte(v.Encoding))
	for _, text := range []string{v.Version, v.SchemaHash} {
		if len(text) > math.MaxUint8 {
			return nil, fmt.Errorf("%.40q... is too long for a header", text)
		}
		out = append(append(out, byte(len(text))), text...)
	}
	return append(out, v.Data...), nil
}

func unmarshalValue(raw []byte) (Value, error) {
	if len(raw) < 2 {
		return Value{}, errDamagedHeader
	}
	v := Value{Header: Header{Encoding: Encoding(raw[1])}, Data: raw[2:]}
	if raw[0] != headerFormat || (v.Encoding != JSON && v.Encoding != Protobuf) {
		return Value{}, fmt.Errorf("the value has format %d and encoding %d, which this release cannot read", raw[0], raw[1])
	}
	for _, text := range []*string{&v.Version, &v.SchemaHash} {
		if len(v.Data) == 0 || len(v.Data) <= int(v.Data[0]) {
			return Value{}, errDamagedHeader
		}
		end := 1 + int(v.Data[0])
		*text, v.Data = string(v.Data[1:end]), v.Data[end:]
	}
	return v, nil
}
