package catalog

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// BuiltIns are the resources that every workspace has. They are added while the server is assembled.
type BuiltIns struct {
	builtIn []*Entry
	byName  map[schema.GroupResource]*Entry
}

// NewBuiltIns returns an empty list.
func NewBuiltIns() *BuiltIns { return &BuiltIns{byName: map[schema.GroupResource]*Entry{}} }

// AddBuiltIn gives every workspace a resource.
func (b *BuiltIns) AddBuiltIn(entry *Entry) {
	b.byName[entry.GroupResource()] = entry
	b.builtIn = append(b.builtIn, entry)
	slices.SortFunc(b.builtIn, byName)
}

// BuiltIn returns the resources that every workspace has, by group and name.
func (b *BuiltIns) BuiltIn() []*Entry { return slices.Clip(b.builtIn) }

// BuiltInNamed returns one of those, or nil.
func (b *BuiltIns) BuiltInNamed(resource schema.GroupResource) *Entry { return b.byName[resource] }

func byName(a, b *Entry) int {
	return cmp.Or(strings.Compare(a.Group, b.Group), strings.Compare(a.Names.Plural, b.Names.Plural))
}
