package manifest

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Object is one Kubernetes object in a file.
type Object struct {
	APIVersion, Kind, Name string

	file string
	node *yaml.Node
}

// Where returns the file and the line at which the object starts.
func (o *Object) Where() string { return fmt.Sprintf("%s: line %d", o.file, o.node.Line) }

// Errorf returns an error that starts with the file and the line of a field, which is
// spelled as in spec.versions[0].name. If the field is absent, the line is that of its parent.
func (o *Object) Errorf(field, format string, args ...any) error {
	return fmt.Errorf("%s: line %d: %w", o.file, cmp.Or(lineOf(o.node, field), o.node.Line), fmt.Errorf(format, args...))
}

// identify reads what the object says it is. The item of a typed list has had that from its list.
func (o *Object) identify() error {
	if o.node.Kind == yaml.SequenceNode {
		return nil
	}
	if o.node.Kind != yaml.MappingNode {
		return o.Errorf("", "this is text, not a Kubernetes object: remove it, or make it a comment with #")
	}
	var header struct {
		APIVersion string    `yaml:"apiVersion"`
		Kind       string    `yaml:"kind"`
		Metadata   yaml.Node `yaml:"metadata"`
	}
	if err := o.node.Decode(&header); err != nil {
		if strings.Contains(err.Error(), "already defined") {
			return fmt.Errorf("%s: %w: remove one, or put --- between two objects", o.file, plainYAMLError(err))
		}
		return fmt.Errorf("%s: %w", o.file, plainYAMLError(err))
	}
	o.APIVersion, o.Kind = cmp.Or(header.APIVersion, o.APIVersion), cmp.Or(header.Kind, o.Kind)
	if name := field(&header.Metadata, "name"); name != nil {
		o.Name = name.Value
	}
	if o.APIVersion == "" || o.Kind == "" {
		return o.Errorf("", "this document lacks apiVersion or kind: add them, or remove a stray --- above it")
	}
	return nil
}

// items returns the items of a List, of a typed list or of a bare array.
func (o *Object) items() (items []*Object, isList bool) {
	list := o.node
	itemKind, namedList := strings.CutSuffix(o.Kind, "List")
	if namedList {
		list = field(o.node, "items")
	}
	if list == nil || list.Kind != yaml.SequenceNode {
		return nil, false
	}
	for _, node := range list.Content {
		item := &Object{file: o.file, node: node}
		if itemKind != "" {
			item.APIVersion, item.Kind = o.APIVersion, itemKind
		}
		items = append(items, item)
	}
	return items, true
}

// resemblesManifest is false for the likes of a chart's values and a bare kustomization.
func (o *Object) resemblesManifest() bool {
	node := o.node
	if node.Kind == yaml.SequenceNode && len(node.Content) > 0 {
		node = node.Content[0]
	}
	return field(node, "metadata") != nil || field(node, "items") != nil || field(node, "spec") != nil
}

func field(mapping *yaml.Node, name string) *yaml.Node {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == name {
			return mapping.Content[i+1]
		}
	}
	return nil
}

// lineOf follows a path as far as it leads, and returns 0 if that is nowhere. Keys may have dots in them.
func lineOf(node *yaml.Node, path string) int {
	path = strings.TrimLeft(path, ".[]")
	for i, child := range node.Content {
		step, value := strconv.Itoa(i), child
		if node.Kind == yaml.MappingNode {
			if i%2 == 1 {
				continue
			}
			step, value = child.Value, node.Content[i+1]
		}
		if rest, ok := strings.CutPrefix(path, step); ok && (rest == "" || strings.ContainsAny(rest[:1], ".[]")) {
			return cmp.Or(lineOf(value, rest), child.Line)
		}
	}
	return 0
}
