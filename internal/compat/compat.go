// Package compat finds what a new definition of a resource breaks.
package compat

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// Change is one thing that breaks.
type Change struct {
	// Version is empty if the change is to the whole resource.
	Version string
	// Path is a field, such as spec.ports[*].name, or empty if the change is to the whole version.
	// [*] stands for the items of a list or the values of a map.
	Path   string
	Reason string
}

// String returns one line that names the version and the field.
func (c Change) String() string {
	line := c.Reason
	if where := strings.TrimSpace(c.Version + " " + c.Path); where != "" {
		line = where + ": " + line
	}
	if strings.ContainsFunc(line, unicode.IsControl) {
		return strconv.Quote(line)
	}
	return line
}

// Breaking returns what next breaks for objects stored under previous, or for its clients, in a
// stable order. It names only what is certain, so it is silent on edited patterns and on CEL rules.
func Breaking(previous, next *apiextensionsv1.CustomResourceDefinitionSpec) []Change {
	var whole comparison
	whole.same("", "scope", string(previous.Scope), string(next.Scope))
	whole.same("", "kind", previous.Names.Kind, next.Names.Kind)
	changes := whole.changes
	for i := range previous.Versions {
		changes = append(changes, breakingInVersion(&previous.Versions[i], next)...)
	}
	return changes
}

type version = apiextensionsv1.CustomResourceDefinitionVersion

func breakingInVersion(previous *version, spec *apiextensionsv1.CustomResourceDefinitionSpec) []Change {
	if !previous.Served && !previous.Storage {
		return nil
	}
	c := comparison{version: previous.Name}
	next := find(spec, func(v version) bool { return v.Name == previous.Name })
	switch {
	case next == nil && previous.Storage:
		c.report("", "the stored version is dropped, so stored objects can no longer be converted")
	case next == nil:
		c.report("", "the served version is dropped")
	default:
		if previous.Served && !next.Served {
			c.report("", "the version is no longer served")
		}
		c.endpoints(previous, next)
		c.schema("", rootOf(previous), rootOf(next))
		if previous.Storage && !next.Storage {
			c.storageMove(previous, spec)
		}
	}
	return c.changes
}

func find(spec *apiextensionsv1.CustomResourceDefinitionSpec, matches func(version) bool) *version {
	if i := slices.IndexFunc(spec.Versions, matches); i >= 0 {
		return &spec.Versions[i]
	}
	return nil
}

// comparison gathers the changes to one version.
type comparison struct {
	version string
	changes []Change
	pruned  []string // the paths whose values a write will drop
}

func (c *comparison) report(path, format string, args ...any) {
	c.changes = append(c.changes, Change{Version: c.version, Path: path, Reason: fmt.Sprintf(format, args...)})
}

func (c *comparison) same(path, what, previous, next string) {
	if previous != next {
		c.report(path, "the %s changes from %s to %s", what, previous, next)
	}
}

func (c *comparison) endpoints(previous, next *version) {
	if had := previous.Subresources; had != nil {
		has := next.Subresources
		if had.Status != nil && (has == nil || has.Status == nil) {
			c.report("", "the status subresource is removed")
		}
		if had.Scale != nil && (has == nil || has.Scale == nil) {
			c.report("", "the scale subresource is removed")
		}
	}
	for _, field := range previous.SelectableFields {
		if !slices.Contains(next.SelectableFields, field) {
			c.report(strings.TrimPrefix(field.JSONPath, "."), "is no longer selectable")
		}
	}
}

// storageMove names the fields that the new stored version has no place for. Without a webhook
// to move them, a write through any version drops them.
func (c *comparison) storageMove(previous *version, spec *apiextensionsv1.CustomResourceDefinitionSpec) {
	stored := find(spec, func(v version) bool { return v.Storage })
	if stored == nil || spec.Conversion != nil && spec.Conversion.Strategy == apiextensionsv1.WebhookConverter {
		return
	}
	var moved comparison
	moved.schema("", rootOf(previous), rootOf(stored))
	for _, path := range moved.pruned {
		if !slices.Contains(c.pruned, path) {
			c.report(path, "is not kept by %s, the new stored version, so a later write will prune it", stored.Name)
		}
	}
}
