package inputlimit

import (
	"bytes"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// What Go takes for a value in a map or slice, and for the smallest map.
const valueBytes, mapBytes = 32, 336

// Footprint estimates the memory of a decoded JSON value.
func Footprint(value any) int64 {
	size := int64(valueBytes)
	switch value := value.(type) {
	case string:
		size += int64(len(value))
	case []any:
		for _, item := range value {
			size += Footprint(item)
		}
	case map[string]any:
		size += mapBytes
		for key, field := range value {
			size += int64(len(key)) + Footprint(field)
		}
	}
	return size
}

// Overhead estimates what JSON takes, once it is decoded, beyond its text. That can be a hundred times as much.
func Overhead(text []byte) int64 {
	return int64(valueBytes*bytes.Count(text, []byte(",")) + mapBytes*bytes.Count(text, []byte("{")))
}

// ProtobufOverhead is Overhead for a body in Kubernetes' envelope. Two bytes of it can become a whole struct.
func ProtobufOverhead(body []byte) int64 {
	return messageOverhead(bytes.TrimPrefix(body, []byte("k8s\x00")), maxDepth)
}

// messageOverhead cannot tell a text from a message, and stops where one no longer reads as such.
func messageOverhead(message []byte, levels int) (size int64) {
	for levels > 0 && len(message) > 0 {
		number, wireType, tag := protowire.ConsumeTag(message)
		if tag < 0 {
			return size
		}
		length := protowire.ConsumeFieldValue(number, wireType, message[tag:])
		if length < 0 {
			return size
		}
		if wireType == protowire.BytesType {
			inner, _ := protowire.ConsumeBytes(message[tag:])
			size += mapBytes + messageOverhead(inner, levels-1)
		}
		message = message[tag+length:]
	}
	return size
}

// maxOverhead is more than that of any object which the store can take.
const maxOverhead = 192 << 20

// CheckOverhead refuses a body that has too many parts to be decoded.
func CheckOverhead(overhead int64) error {
	if overhead > maxOverhead {
		return apierrors.NewRequestEntityTooLargeError(
			fmt.Sprintf("the body has so many parts that it would take more than %d MiB to decode", maxOverhead>>20))
	}
	return nil
}
