package listjoin

import (
	"bytes"
	"io"
)

// yamlJoiner relies on the block style of Kubernetes' encoder, in which only the list's own keys and its items' dashes start a line.
type yamlJoiner struct{ begun bool }

func (j *yamlJoiner) Add(w io.Writer, part []byte, last bool) error {
	var key, items, rest []byte
	inItems := false
	for line := range bytes.Lines(part) {
		if first := line[0]; first != ' ' && first != '-' && first != '\n' {
			name, _, _ := bytes.Cut(line, []byte(":"))
			inItems = isItems(string(name))
			if inItems {
				key = line
				continue
			}
		}
		if inItems {
			items = append(items, line...)
		} else {
			rest = append(rest, line...)
		}
	}
	if key == nil {
		return errNoItems
	}
	if j.begun {
		key = nil
	}
	j.begun = true
	if !last {
		rest = nil
	}
	return write(w, key, items, rest)
}
