package listjoin

import (
	"errors"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
)

// On the wire a list is four magic bytes and an envelope, whose second field is the list itself. The first field of that is its metadata.
const magicBytes, listField, metadataField = 4, 2, 1

// protobufJoiner puts the metadata last, which decoders do not mind.
type protobufJoiner struct {
	items, metadata, written int
	begun                    bool
}

var errChanged = errors.New("the list has changed since it was measured")

func (j *protobufJoiner) Measure(part []byte) {
	list, _ := splitProtobuf(part) // Add reports a failure
	j.items, j.metadata = j.items+len(list.items), len(list.metadata)
}

func (j *protobufJoiner) Add(w io.Writer, part []byte, last bool) error {
	list, err := splitProtobuf(part)
	if err != nil {
		return err
	}
	j.written += len(list.items)
	if j.written > j.items || (last && (j.written != j.items || len(list.metadata) != j.metadata)) {
		return errChanged
	}
	if !j.begun {
		j.begun = true
		//nolint:gosec // They are lengths.
		length := protowire.AppendVarint(protowire.AppendTag(nil, listField, protowire.BytesType), uint64(j.items+j.metadata))
		if err := write(w, list.head, length); err != nil {
			return err
		}
	}
	if !last {
		return write(w, list.items)
	}
	return write(w, list.items, list.metadata, list.tail)
}

type protobufList struct{ head, metadata, items, tail []byte }

func splitProtobuf(part []byte) (list protobufList, _ error) {
	for at := magicBytes; at < len(part); {
		number, _, length := protowire.ConsumeField(part[at:])
		if length < 0 {
			break
		}
		if number == listField {
			content, _ := protowire.ConsumeBytes(part[at+protowire.SizeTag(number):])
			first, _, metadata := protowire.ConsumeField(content)
			if metadata < 0 || first != metadataField {
				break
			}
			return protobufList{part[:at], content[:metadata], content[metadata:], part[at+length:]}, nil
		}
		at += length
	}
	return list, errNoItems
}
