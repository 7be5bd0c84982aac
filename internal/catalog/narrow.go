package catalog

import (
	"slices"
	"strings"

	"github.com/coppice-dev/coppice/internal/api"
)

// Narrow returns the entry with only some of its subresources and, unless verbs is nil, of its verbs.
func (e *Entry) Narrow(verbs []string, subresources ...string) *Entry {
	description, narrowed := *e.Description, false
	description.Versions = slices.Clone(e.Versions)
	for i := range description.Versions {
		v := &description.Versions[i]
		before := len(v.Verbs) + len(v.Subresources)
		if verbs != nil {
			v.Verbs = slices.DeleteFunc(slices.Clone(v.Verbs), func(verb string) bool { return !slices.Contains(verbs, verb) })
		}
		v.Subresources = slices.DeleteFunc(slices.Clone(v.Subresources), func(s api.Subresource) bool { return !slices.Contains(subresources, s.Name) })
		narrowed = narrowed || len(v.Verbs)+len(v.Subresources) < before
	}
	if !narrowed {
		return e
	}
	description.Hash += "/" + strings.Join(verbs, ",") + "/" + strings.Join(subresources, ",")
	entry := *e
	entry.Description = &description
	return &entry
}
