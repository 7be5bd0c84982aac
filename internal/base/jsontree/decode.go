package jsontree

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"
)

// maxDepth bounds the recursion. Deeper text is left to the libraries.
const maxDepth = 100

// Decode returns the object that Kubernetes' JSON decoders would. It returns nil for text of which
// they might complain, which includes a repeated key, and for text that they would repair.
func Decode(text []byte) map[string]any { return (&decoder{text: text}).document() }

// DecodeAsYAML returns the object that Kubernetes' YAML decoders would, if the text is JSON that means the same in YAML, and else nil.
func DecodeAsYAML(text []byte) map[string]any {
	text = bytes.TrimRight(text, " \n")
	// YAML folds or refuses some characters, and has other escapes.
	unusual := func(c byte) bool { return c > '~' || c == '\r' }
	if !bytes.HasPrefix(text, []byte("{")) || !bytes.HasSuffix(text, []byte("}")) || slices.ContainsFunc(text, unusual) ||
		bytes.Contains(text, []byte(`\u`)) || bytes.Contains(text, []byte(`\/`)) {
		return nil
	}
	return (&decoder{text: text, yaml: true}).document()
}

// decoder consumes its text. Once it has failed there is none left, so every loop ends.
type decoder struct {
	text         []byte
	yaml, failed bool
}

func (d *decoder) document() map[string]any {
	object, _ := d.value(maxDepth).(map[string]any)
	d.skipSpace()
	if d.failed || len(d.text) > 0 {
		return nil
	}
	return object
}

func (d *decoder) require(condition bool) {
	if !condition {
		d.text, d.failed = nil, true
	}
}

func (d *decoder) skipSpace() {
	for len(d.text) > 0 && (d.text[0] == ' ' || d.text[0] == '\n' || d.text[0] == '\t' || d.text[0] == '\r') {
		d.text = d.text[1:]
	}
}

// take consumes the token if it comes next.
func (d *decoder) take(token string) bool {
	d.skipSpace()
	found := len(d.text) >= len(token) && string(d.text[:len(token)]) == token
	if found {
		d.text = d.text[len(token):]
	}
	return found
}

func (d *decoder) value(depth int) any {
	d.require(depth > 0)
	switch {
	case d.take("{"):
		return d.object(depth)
	case len(d.text) > 0 && d.text[0] == '"':
		return d.string()
	case d.take("["):
		return d.list(depth)
	case d.take("true"):
		return true
	case d.take("false"):
		return false
	case d.take("null"):
		return nil
	}
	return d.number()
}

func (d *decoder) object(depth int) map[string]any {
	// YAML wants a key to be short, and on the line of its colon.
	const longestYAMLKey = 1000
	object := map[string]any{}
	for !d.failed && !d.take("}") {
		d.require(len(object) == 0 || d.take(","))
		d.skipSpace()
		before, size := len(d.text), len(object)
		key := d.string()
		d.require(!d.yaml || (before-len(d.text) <= longestYAMLKey && bytes.HasPrefix(d.text, []byte(":"))))
		d.require(d.take(":"))
		object[key] = d.value(depth - 1)
		d.require(len(object) > size)
	}
	return object
}

func (d *decoder) list(depth int) []any {
	list := []any{}
	for !d.failed && !d.take("]") {
		d.require(len(list) == 0 || d.take(","))
		list = append(list, d.value(depth-1))
	}
	return list
}

func (d *decoder) string() string {
	text, plain := d.text, true
	d.require(len(text) > 0 && text[0] == '"')
	for end := 1; end < len(d.text); end++ {
		c := text[end]
		if isPlain[c] {
			continue
		}
		if c != '"' {
			plain = false
			if c == '\\' {
				end++
			}
			continue
		}
		d.text = text[end+1:]
		if plain {
			return string(text[1:end])
		}
		var room [64]byte
		unquoted, err := jsontext.AppendUnquote(room[:0], text[:end+1])
		d.require(err == nil)
		return string(unquoted)
	}
	d.require(false)
	return ""
}

func (d *decoder) number() any {
	end := max(bytes.IndexAny(d.text, ",]} \n\t\r"), 0)
	token := d.text[:end]
	d.text = d.text[end:]
	digits := bytes.TrimPrefix(token, []byte("-"))
	if len(digits) == 1 || (len(digits) > 1 && '1' <= digits[0] && digits[0] <= '9') {
		whole, err := strconv.ParseInt(string(token), 10, 64)
		if err == nil {
			return whole
		}
	}
	// YAML would make an integer of 1.0.
	fraction, err := strconv.ParseFloat(string(token), 64)
	d.require(err == nil && !d.yaml && jsontext.Value(token).IsValid())
	return fraction
}
