package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
)

// jsonParser turns JSON into YAML's nodes, which know their lines.
type jsonParser struct {
	decoder      *json.Decoder
	text         []byte
	line, offset int
}

// parseJSON reads any number of values, one after another.
func parseJSON(text []byte) (nodes []*yaml.Node, err error) {
	// The whole values are checked first: only that gives exact offsets, and limits the depth.
	count := 0
	for checker := json.NewDecoder(bytes.NewReader(text)); ; count++ {
		if err := checker.Decode(new(json.RawMessage)); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
				text = text[:min(len(text), int(syntax.Offset))]
			}
			return nil, fmt.Errorf("line %d: %w", bytes.Count(bytes.TrimSuffix(text, []byte("\n")), []byte("\n"))+1, err)
		}
	}
	parser := jsonParser{decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: 1}
	parser.decoder.UseNumber()
	for range count {
		node, err := parser.value()
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

func (p *jsonParser) value() (*yaml.Node, error) {
	token, err := p.decoder.Token()
	if err != nil {
		return nil, err
	}
	end := int(p.decoder.InputOffset())
	p.line, p.offset = p.line+bytes.Count(p.text[p.offset:end], []byte("\n")), end
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line}
	switch token := token.(type) {
	case json.Delim:
		node.Kind = yaml.MappingNode
		if token == '[' {
			node.Kind = yaml.SequenceNode
		}
		for p.decoder.More() {
			child, err := p.value()
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err = p.decoder.Token() // the closing bracket
	case string:
		node.Tag, node.Value = "!!str", token
	case nil:
		node.Tag = "!!null"
	default:
		node.Value = fmt.Sprint(token)
	}
	return node, err
}
