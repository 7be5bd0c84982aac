package listjoin

import (
	"bytes"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

// jsonJoiner puts the metadata after the items, since only the last part knows where the list would go on.
type jsonJoiner struct{ begun bool }

func (j *jsonJoiner) Add(w io.Writer, part []byte, last bool) error {
	return j.Splice(w, part, nil, last)
}

func (j *jsonJoiner) Splice(w io.Writer, part []byte, items [][]byte, last bool) error {
	list, err := splitJSON(part)
	if err != nil {
		return err
	}
	if len(list.items) > 0 {
		items = [][]byte{list.items}
	}
	if !j.begun {
		j.begun = true
		err = write(w, append([][]byte{list.head}, items...)...)
	} else if len(items) > 0 {
		err = write(w, append([][]byte{[]byte(",")}, items...)...)
	}
	if err != nil || !last {
		return err
	}
	return write(w, []byte("]"), list.metadata, list.tail)
}

type jsonList struct {
	// head ends with the bracket before the items, and tail starts after the other.
	head, items, tail []byte
	// metadata is the member, after a comma, if it would have been in head.
	metadata []byte
}

// splitJSON does not read the items: no member that follows them can have a bracket.
func splitJSON(part []byte) (list jsonList, _ error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(part))
	if _, err := decoder.ReadToken(); err != nil {
		return list, err
	}
	for start := int64(0); ; {
		end := decoder.InputOffset()
		token, err := decoder.ReadToken()
		if err != nil || token.Kind() != '"' {
			return list, errNoItems
		}
		name := token.String()
		if isItems(name) {
			if token, err = decoder.ReadToken(); err != nil {
				return list, err
			}
			at := decoder.InputOffset()
			list.head, list.tail = append(list.head, part[start:at]...), part[at:]
			if closing := bytes.LastIndexByte(list.tail, ']'); token.Kind() == '[' && closing >= 0 {
				list.items, list.tail = bytes.TrimRight(list.tail[:closing], " \n"), list.tail[closing+1:]
			}
			return list, nil
		}
		if err := decoder.SkipValue(); err != nil {
			return list, err
		}
		if name == "metadata" && part[end] == ',' {
			list.head, list.metadata, start = part[:end:end], part[end:decoder.InputOffset()], decoder.InputOffset()
		}
	}
}
