package inputlimit

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protowire"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// maxDepth lies far below the decoders' own limit, so that a list of the deepest objects can still be read.
const maxDepth = 1000

func tooDeep() error {
	return apierrors.NewBadRequest(fmt.Sprintf("the object is nested more than %d levels deep", maxDepth))
}

// CheckJSON looks only at the depth. Text that is not JSON is left to its decoder.
func CheckJSON(text []byte) error {
	if bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) <= maxDepth {
		return nil
	}
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '{' || c == '[':
			depth++
			if depth > maxDepth {
				return tooDeep()
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return nil
}

// CheckYAML looks at the depth, and at the size with all aliases written out. The decoder
// counts aliases but not their length, so a long text that is named often would fill the memory.
func CheckYAML(text []byte, maxBytes int) error {
	if json.Valid(text) {
		return CheckJSON(text)
	}
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		// The decoder has a parser of its own, which might accept what could not be checked.
		if bytes.Contains(text, []byte("&")) && bytes.Contains(text, []byte("*")) {
			return apierrors.NewBadRequest("error decoding YAML: " + err.Error())
		}
		return nil
	}
	left := maxBytes
	var walk func(node *yaml.Node, depth int) error
	walk = func(node *yaml.Node, depth int) error {
		if node.Alias != nil {
			node = node.Alias
		}
		left -= len(node.Value) + 1
		if left < 0 {
			return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("with its aliases written out, the YAML has more than %d bytes",
				maxBytes))
		}
		if depth > maxDepth && node.Kind != yaml.ScalarNode {
			return tooDeep()
		}
		for _, child := range node.Content {
			if err := walk(child, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	return walk(&document, 0)
}

// CheckProtobuf knows no types, and so takes every field for a message for as far as it reads like one.
func CheckProtobuf(message []byte) error {
	if nestsDeeper(message, maxDepth) {
		return tooDeep()
	}
	return nil
}

func nestsDeeper(message []byte, levels int) bool {
	for levels > 0 && len(message) > 0 {
		var tag, length uint64
		tag, message = varint(message)
		switch protowire.Type(tag & 7) {
		case protowire.VarintType:
			_, message = varint(message)
		case protowire.Fixed32Type:
			length = 4
		case protowire.Fixed64Type:
			length = 8
		case protowire.BytesType:
			length, message = varint(message)
			if length <= uint64(len(message)) && nestsDeeper(message[:length], levels-1) {
				return true
			}
		}
		message = message[min(length, uint64(len(message))):]
	}
	return levels == 0
}

// varint drops the bits that overflow, as the generated decoders do. protowire would stop where they go on.
func varint(data []byte) (value uint64, rest []byte) {
	for i, b := range data {
		value |= uint64(b&0x7f) << (7 * i)
		if b < 0x80 {
			return value, data[i+1:]
		}
	}
	return 0, nil
}
