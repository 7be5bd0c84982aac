package jsontree

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// isPlain marks the bytes that stand for themselves in every JSON string, whoever has encoded it.
var isPlain = func() (plain [256]bool) {
	for c := ' '; c <= '~'; c++ {
		plain[c] = !strings.ContainsRune(`"\<>&`, c)
	}
	return plain
}()

var buffers = sync.Pool{New: func() any { return new([8 << 10]byte) }}

// Encode returns what encoding/json's Marshal would.
func Encode(object map[string]any) ([]byte, error) {
	buffer := buffers.Get().(*[8 << 10]byte)
	defer buffers.Put(buffer)
	text, err := appendValue(buffer[:0], object)
	return bytes.Clone(text), err
}

func appendValue(out []byte, value any) ([]byte, error) {
	switch value := value.(type) {
	case string:
		return appendString(out, value)
	case int64:
		return strconv.AppendInt(out, value, 10), nil
	case bool:
		return strconv.AppendBool(out, value), nil
	case map[string]any:
		if value != nil {
			return appendObject(out, value)
		}
	case []any:
		if value != nil {
			return appendList(out, value)
		}
	}
	return appendMarshalled(out, value)
}

func appendMarshalled(out []byte, value any) ([]byte, error) {
	text, err := json.Marshal(value)
	return append(out, text...), err
}

func appendObject(out []byte, object map[string]any) (_ []byte, err error) {
	keys := make([]string, 0, 12)
	for key := range object {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	out = append(out, '{')
	for i, key := range keys {
		if i > 0 {
			out = append(out, ',')
		}
		out, err = appendString(out, key)
		if err == nil {
			out, err = appendValue(append(out, ':'), object[key])
		}
		if err != nil {
			return nil, err
		}
	}
	return append(out, '}'), nil
}

func appendList(out []byte, list []any) (_ []byte, err error) {
	out = append(out, '[')
	for i, item := range list {
		if i > 0 {
			out = append(out, ',')
		}
		if out, err = appendValue(out, item); err != nil {
			return nil, err
		}
	}
	return append(out, ']'), nil
}

func appendString(out []byte, text string) ([]byte, error) {
	quoted, copied := out, 0
	quoted = append(quoted, '"')
	for i := range len(text) {
		switch c := text[i]; {
		case isPlain[c]:
		case c == '"' || c == '\\':
			quoted, copied = append(append(quoted, text[copied:i]...), '\\'), i
		default:
			return appendMarshalled(out, text)
		}
	}
	return append(append(quoted, text[copied:]...), '"'), nil
}
