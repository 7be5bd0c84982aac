package kubeconfig

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// splice makes the edit by replacing lines, as a person would. It takes the file
// for block-style YAML, so the caller has to check the result.
func (e edit) splice(text []byte, root *yaml.Node) ([]byte, error) {
	lines := slices.Collect(strings.Lines(string(text)))
	if last := len(lines) - 1; last >= 0 && !strings.HasSuffix(lines[last], "\n") {
		lines[last] += "\n"
	}
	value := e.value
	if e.key != currentContextKey {
		value = &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{e.value}}
	}
	replacement := &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{scalar(e.key), value}}

	from, to, indent := len(lines), len(lines), ""
	if i := keyIndex(root, e.key); i >= 0 {
		old := root.Content[i+1]
		from, to = spanOf(lines, root.Content[i], root.Content[i+2:], len(lines))
		value.LineComment = old.LineComment
		if old.Kind == yaml.SequenceNode && len(old.Content) > 0 {
			replacement, from, indent = value, to, indentOf(lines[old.Line-1])
			if j := e.indexIn(old); j >= 0 {
				from, to = spanOf(lines, old.Content[j], old.Content[j+1:], to)
			}
		}
	}
	if e.remove {
		return []byte(strings.Join(slices.Concat(lines[:from], lines[to:]), "")), nil
	}
	rendered, err := render(replacement)
	var inserted []string
	for line := range strings.Lines(string(rendered)) {
		inserted = append(inserted, indent+line)
	}
	return []byte(strings.Join(slices.Concat(lines[:from], inserted, lines[to:]), "")), err
}

// spanOf returns the lines from a node up to the next one, or up to end, less the comments and blank lines between.
func spanOf(lines []string, node *yaml.Node, following []*yaml.Node, end int) (from, to int) {
	from, to = node.Line-1, end
	if len(following) > 0 {
		to = following[0].Line - 1
	}
	for ; to > from+1; to-- {
		if line := strings.TrimSpace(lines[to-1]); line != "" && line[0] != '#' && line != "..." && line != "---" {
			break
		}
	}
	return from, to
}

func indentOf(line string) string { return line[:len(line)-len(strings.TrimLeft(line, " "))] }
