package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/coppice-dev/coppice/internal/base/fileutil"
)

// Parse returns the objects in the content of one file.
func Parse(file string, raw []byte) ([]*Object, error) {
	documents, err := parseDocuments(file, raw)
	if err != nil {
		return nil, err
	}
	return unpack(documents)
}

// parseDocuments returns those that are not empty.
func parseDocuments(file string, raw []byte) ([]*Object, error) {
	text, err := fileutil.Text(raw)
	if err == nil {
		err = fileutil.CheckText(text)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	nodes, err := parseText(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	var documents []*Object
	for _, node := range nodes {
		if node.ShortTag() != "!!null" {
			documents = append(documents, &Object{file: file, node: node})
		}
	}
	return documents, nil
}

// parseText tries JSON first, since YAML lacks its streams and some of its escapes.
func parseText(text []byte) ([]*yaml.Node, error) {
	nodes, jsonErr := parseJSON(text)
	if jsonErr == nil {
		return nodes, nil
	}
	nodes, err := parseYAML(text)
	if err == nil {
		return nodes, nil
	}
	if bytes.HasPrefix(bytes.TrimLeft(text, "[{ \t\n"), []byte(`"`)) || jsonComment.Match(text) {
		err = jsonErr
	}
	return nil, explainSyntax(text, err)
}

func parseYAML(text []byte) (nodes []*yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nodes, nil
		} else if err != nil {
			return nil, plainYAMLError(err)
		}
		settleScalars(&document)
		nodes = append(nodes, document.Content...)
	}
}

// plainYAMLError leaves "line N: cause".
func plainYAMLError(err error) error {
	if several, ok := errors.AsType[*yaml.TypeError](err); ok {
		return errors.New(several.Errors[0])
	}
	return errors.New(strings.TrimPrefix(err.Error(), "yaml: "))
}

// settleScalars decides the words on which versions of YAML disagree. Keys and dates are text.
// A bare yes, no, on or off is a boolean as a field's value, as for kubectl, and text in a list.
func settleScalars(parent *yaml.Node) {
	for i, node := range parent.Content {
		inMapping := parent.Kind == yaml.MappingNode
		switch {
		case node.Kind != yaml.ScalarNode:
			settleScalars(node)
		case node.Tag == "!!timestamp", inMapping && i%2 == 0 && node.Tag != "!!merge":
			node.Tag = "!!str"
		case inMapping && node.Style == 0 && node.Tag == "!!str":
			if word := strings.ToLower(node.Value); slices.Contains([]string{"y", "yes", "on"}, word) {
				node.Tag, node.Value = "!!bool", "true"
			} else if slices.Contains([]string{"n", "no", "off"}, word) {
				node.Tag, node.Value = "!!bool", "false"
			}
		}
	}
}

// unpack replaces lists with their items, and demands that the rest say what they are.
func unpack(documents []*Object) ([]*Object, error) {
	var objects []*Object
	for _, document := range documents {
		if err := document.identify(); err != nil {
			return nil, err
		}
		items, isList := document.items()
		if !isList {
			objects = append(objects, document)
			continue
		}
		unpacked, err := unpack(items)
		if err != nil {
			return nil, err
		}
		objects = append(objects, unpacked...)
	}
	return objects, nil
}
