package listjoin

import (
	"errors"
	"io"
	"strings"
)

// Joiner writes one list. Each part is a whole list of the same kind, of which the first has items and the last has the metadata.
type Joiner interface {
	Add(w io.Writer, part []byte, last bool) error
}

// Splicer is a Joiner that can take a part's items apart from it, in pieces, which saves copying them.
type Splicer interface {
	Joiner
	// Splice is Add for a part whose own list of items is empty.
	Splice(w io.Writer, part []byte, items [][]byte, last bool) error
}

// Sized is a Joiner that must have been shown each part before the first is added.
type Sized interface {
	Joiner
	Measure(part []byte)
}

// For returns a Joiner for JSON, YAML or protobuf.
func For(mediaType string) Joiner {
	switch {
	case strings.Contains(mediaType, "protobuf"):
		return &protobufJoiner{}
	case strings.Contains(mediaType, "yaml"):
		return &yamlJoiner{}
	}
	return &jsonJoiner{}
}

var errNoItems = errors.New("the part is not a list")

func isItems(name string) bool { return name == "items" || name == "rows" }

func write(w io.Writer, pieces ...[]byte) error {
	for _, piece := range pieces {
		if len(piece) == 0 {
			continue
		}
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}
