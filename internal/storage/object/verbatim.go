package object

import (
	"slices"
	"strconv"

	"bytes"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
)

// VerbatimCodec is a Codec of objects that clients get as JSON with sorted keys.
type VerbatimCodec interface {
	// Verbatim reports whether decoding complete data with this header, and encoding it again, changes nothing.
	Verbatim(Header) bool
}

func verbatimCodec(codec Codec) VerbatimCodec {
	withCluster, _ := codec.(annotated)
	verbatim, _ := withCluster.Codec.(VerbatimCodec)
	return verbatim
}

// verbatim is stored JSON, with the places where the two fields sort that are never stored.
type verbatim struct {
	*Stored
	cluster, version int
	annotated        bool
}

// asVerbatim returns nil if the object must be decoded to be shown.
func asVerbatim(codec Codec, stored *Stored) *verbatim {
	if c := verbatimCodec(codec); c == nil || !stored.Complete || !c.Verbatim(stored.Header) {
		return nil
	}
	v := &verbatim{Stored: stored}
	metadata, found := findMember(v.Data, 0, "metadata")
	var hasCluster, hasVersion bool
	v.cluster, v.annotated = findMember(v.Data, metadata, "annotations")
	if v.annotated {
		v.cluster, hasCluster = findMember(v.Data, v.cluster, core.ClusterAnnotation)
	}
	v.version, hasVersion = findMember(v.Data, metadata, "resourceVersion")
	if !found || hasCluster || hasVersion || v.cluster < 0 || v.version < v.cluster {
		return nil
	}
	return v
}

// appendJSON appends the object as a client gets it. A cluster's id has nothing that JSON would escape.
func (v *verbatim) appendJSON(out []byte, revision int64) []byte {
	const added = len(`,"annotations":{"` + core.ClusterAnnotation + `":""},"resourceVersion":"9223372036854775807"` + "\n")
	out = slices.Grow(out, len(v.Data)+len(v.Cluster)+added)
	var buffer [128]byte
	member := buffer[:0]
	if !v.annotated {
		member = append(member, `"annotations":{`...)
	}
	member = append(append(append(member, `"`+core.ClusterAnnotation+`":"`...), v.Cluster...), '"')
	if !v.annotated {
		member = append(member, '}')
	}
	out = appendMember(append(out, v.Data[:v.cluster]...), member, v.Data[v.cluster])
	member = append(strconv.AppendInt(append(buffer[:0], `"resourceVersion":"`...), revision, 10), '"')
	out = appendMember(append(out, v.Data[v.cluster:v.version]...), member, v.Data[v.version])
	return append(out, v.Data[v.version:]...)
}

// appendMember adds any comma that is needed between the member and what came before, or what comes next.
func appendMember(out, member []byte, next byte) []byte {
	if last := out[len(out)-1]; last != '{' && last != ',' {
		out = append(out, ',')
	}
	out = append(out, member...)
	if next != '}' {
		out = append(out, ',')
	}
	return out
}

// findMember looks in the compact object that starts at an offset. It returns where the key's value starts,
// or else where its member would be inserted, which is negative if there is no such object.
// It trusts the order of the keys except at the top, where they may have escapes or be those of a Go type.
func findMember(data []byte, object int, key string) (at int, found bool) {
	if object < 0 || object >= len(data) || data[object] != '{' {
		return -1, false
	}
	at = object + 1
	for at < len(data) && data[at] == '"' {
		colon := skipString(data, at)
		if colon+1 >= len(data) {
			break
		}
		if name := data[at+1 : colon-1]; string(name) == key {
			return colon + 1, true
		} else if string(name) > key && object > 0 {
			return at, false
		}
		at = skipValue(data, colon+1)
		if at < len(data) && data[at] == ',' {
			at++
		}
	}
	if at >= len(data) || data[at] != '}' {
		return -1, false
	}
	return at, false
}

// skipString returns the offset after the string that starts at one, or one beyond the data.
func skipString(data []byte, at int) int {
	at++
	for ; at < len(data) && data[at] != '"'; at++ {
		if data[at] == '\\' {
			at++
		}
	}
	return at + 1
}

// skipValue returns the offset of the comma or brace that follows a member's value.
func skipValue(data []byte, at int) int {
	if end, ok := skipFlatArray(data, at); ok {
		return end
	}
	for depth := 0; at < len(data); at++ {
		switch data[at] {
		case '"':
			at = skipString(data, at) - 1
		case '{', '[':
			depth++
		case '}', ']':
			depth--
			if depth < 0 {
				return at
			}
		case ',':
			if depth == 0 {
				return at
			}
		}
	}
	return at
}

// skipFlatArray is skipValue for an array with no bracket in it that another member follows. That is most managedFields, and so
// much of an object. The closing bracket cannot be in a string, since the quote would end that, and no letter may follow a string.
func skipFlatArray(data []byte, at int) (end int, ok bool) {
	if at >= len(data) || data[at] != '[' {
		return 0, false
	}
	inner, after, _ := bytes.Cut(data[at+1:], []byte("]"))
	ok = len(after) > 2 && after[0] == ',' && after[1] == '"' && 'a' <= after[2] && after[2] <= 'z' && bytes.IndexByte(inner, '[') < 0
	return len(data) - len(after), ok
}

// Member returns the text of a member at the top of an object that is stored as JSON, or nil.
func (s *Stored) Member(name string) []byte {
	at, found := findMember(s.Data, 0, name)
	if !found {
		return nil
	}
	return s.Data[at:min(skipValue(s.Data, at), len(s.Data))]
}
