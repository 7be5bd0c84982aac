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
	// Export names the export under which an object of a bound resource was last written.
	Export string
	// Complete says that the data is compact JSON with sorted keys, and has all of that schema's defaults.
	Complete bool
}

// Value is an encoded object. Its data has no resourceVersion and no kcp.io/cluster.
type Value struct {
	Header
	Data []byte
}

// The first byte of a stored object says which texts its header has, and has one flag.
const (
	plainHeader  = 1
	exportHeader = 2
	completeFlag = 0x80
)

func (h *Header) texts(format byte) []*string {
	if format == exportHeader {
		return []*string{&h.Version, &h.SchemaHash, &h.Export}
	}
	return []*string{&h.Version, &h.SchemaHash}
}

var errDamagedHeader = errors.New("the value's header is damaged")

// marshal lays out the format, the encoding, the texts with a length byte each, and the data.
func (v Value) marshal() ([]byte, error) {
	format := byte(plainHeader)
	if v.Export != "" {
		format = exportHeader
	}
	out := make([]byte, 0, 5+len(v.Version)+len(v.SchemaHash)+len(v.Export)+len(v.Data))
	out = append(out, format, byte(v.Encoding))
	if v.Complete {
		out[0] |= completeFlag
	}
	for _, text := range v.texts(format) {
		if len(*text) > math.MaxUint8 {
			return nil, fmt.Errorf("%.40q... is too long for a header", *text)
		}
		out = append(append(out, byte(len(*text))), *text...)
	}
	return append(out, v.Data...), nil
}

func unmarshalValue(raw []byte) (Value, error) {
	if len(raw) < 2 {
		return Value{}, errDamagedHeader
	}
	format := raw[0] &^ completeFlag
	v := Value{Header: Header{Encoding: Encoding(raw[1]), Complete: raw[0] != format}, Data: raw[2:]}
	if (format != plainHeader && format != exportHeader) || (v.Encoding != JSON && v.Encoding != Protobuf) {
		return Value{}, fmt.Errorf("the value has format %d and encoding %d, which this release cannot read", raw[0], raw[1])
	}
	for _, text := range v.texts(format) {
		if len(v.Data) == 0 || len(v.Data) <= int(v.Data[0]) {
			return Value{}, errDamagedHeader
		}
		end := 1 + int(v.Data[0])
		*text, v.Data = string(v.Data[1:end]), v.Data[end:]
	}
	return v, nil
}
