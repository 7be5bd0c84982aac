package openapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// section is one of the maps at the top of a v2 document.
type section string

const (
	paths       section = "paths"
	definitions section = "definitions"
	parameters  section = "parameters"
)

// item is one member of a section, ready to be joined with others of its format.
type item struct {
	section section
	name    string
	// encoded is `"name":value` in JSON. In protobuf it is a document that has
	// nothing else, since messages that follow each other are read as one.
	encoded []byte

	// kinds are those that a definition claims. goType is its source, unless it is a custom kind's.
	kinds  []metav1.GroupVersionKind
	goType *spec.Schema
	// common is set on one that is encoded once for many parts.
	common bool
}

// itemSize is about what an item takes beside its encoding.
const itemSize = 160

func sizeOf(items []item) int {
	size := len(items) * itemSize
	for _, item := range items {
		size += len(item.encoded)
	}
	return size
}

// distinct sorts items, and keeps the first of each name.
func distinct(items []item) []item {
	type key struct {
		section
		name string
	}
	seen := map[key]bool{}
	items = slices.DeleteFunc(items, func(i item) bool {
		repeated := seen[key{i.section, i.name}]
		seen[key{i.section, i.name}] = true
		return repeated
	})
	slices.SortFunc(items, func(a, b item) int { return cmp.Or(cmp.Compare(a.section, b.section), cmp.Compare(a.name, b.name)) })
	return items
}

func (f Format) encode(in section, name string, value json.Marshaler) (item, error) {
	text, err := value.MarshalJSON()
	if err != nil {
		return item{}, err
	}
	key, err := json.Marshal(name)
	if err != nil {
		return item{}, err
	}
	encoded := slices.Concat(key, []byte(":"), escapeForYAML(text))
	if f == Protobuf {
		encoded, err = toProtobuf(in, encoded)
	}
	return item{section: in, name: name, encoded: encoded}, err
}

func encodePaths(format Format, document *spec.Swagger) (items []item, err error) {
	for name, operations := range document.Paths.Paths {
		encoded, err := format.encode(paths, name, operations)
		if err != nil {
			return nil, err
		}
		items = append(items, encoded)
	}
	return items, nil
}

func toProtobuf(in section, member []byte) ([]byte, error) {
	text := `{"swagger":"2.0","info":{"title":"","version":""},`
	if in != paths {
		text += `"paths":{},` // the parser demands them
	}
	document, err := openapiv2.ParseDocument(fmt.Appendf(nil, `%s%q:{%s}}`, text, in, member))
	if err != nil {
		return nil, err
	}
	return proto.Marshal(&openapiv2.Document{Paths: document.Paths, Definitions: document.Definitions, Parameters: document.Parameters})
}

// join makes a document of distinct items.
func (f Format) join(info *spec.Info, items []item) ([]byte, error) {
	document := bytes.NewBuffer(make([]byte, 0, sizeOf(items)))
	if f == Protobuf {
		head, err := proto.Marshal(&openapiv2.Document{Swagger: "2.0", Info: &openapiv2.Info{Title: info.Title, Version: info.Version}})
		document.Write(head)
		for _, item := range items {
			document.Write(item.encoded)
		}
		return document.Bytes(), err
	}
	head, err := json.Marshal(info)
	document.WriteString(`{"swagger":"2.0","info":` + string(head))
	for _, in := range []section{paths, definitions, parameters} {
		document.WriteString(`,"` + string(in) + `":{`)
		separator := ""
		for _, item := range items {
			if item.section == in {
				document.WriteString(separator)
				document.Write(item.encoded)
				separator = ","
			}
		}
		document.WriteString("}")
	}
	document.WriteString("}")
	return document.Bytes(), err
}
