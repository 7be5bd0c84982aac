package schemadiff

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
	// Damage is empty if only clients are affected, and not what is stored.
	Damage Damage
}

// Damage is what a change does to stored objects.
type Damage string

// The kinds of damage. Clients see them as the causes of a refusal.
const (
	// FieldRemoved is a field that the stored version itself no longer serves, or serves with another type.
	FieldRemoved Damage = "FieldRemoved"
	// FieldNotConverted is a field that is lost on the way to another version.
	FieldNotConverted Damage = "FieldNotConverted"
	// ConversionFails is a rule that has no result for a stored value.
	ConversionFails Damage = "ConversionFails"
	// VersionDropped is a stored version that the definition no longer has.
	VersionDropped Damage = "VersionDropped"
)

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
// It compares each version only with itself. Any number of those of previous may be marked as stored.
func Breaking(previous, next *apiextensionsv1.CustomResourceDefinitionSpec) []Change {
	var whole comparison
	whole.same("", "scope", string(previous.Scope), string(next.Scope))
	whole.same("", "kind", previous.Names.Kind, next.Names.Kind)
	changes := whole.changes
	for i := range previous.Versions {
		changes = append(changes, breakingInVersion(&previous.Versions[i], previous, next)...)
	}
	return changes
}

type version = apiextensionsv1.CustomResourceDefinitionVersion

func breakingInVersion(previous *version, whole, spec *apiextensionsv1.CustomResourceDefinitionSpec) []Change {
	if !previous.Served && !previous.Storage {
		return nil
	}
	c := comparison{version: previous.Name, stored: previous.Storage}
	next := find(spec, func(v version) bool { return v.Name == previous.Name })
	switch {
	case next == nil && previous.Storage:
		c.damage(VersionDropped, "", "the stored version is dropped, so stored objects can no longer be converted")
	case next == nil:
		c.report("", "the served version is dropped")
	default:
		if previous.Storage && serves(whole) && !serves(spec) {
			c.damage(FieldRemoved, "", "no version is served any more, so stored objects cannot be read")
		} else if previous.Served && !next.Served {
			c.report("", "the version is no longer served")
		}
		c.endpoints(previous, next)
		c.schema("", rootOf(previous), rootOf(next))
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
	stored  bool
}

// damage reports a change that harms the objects which are stored in the version, if there can be any.
func (c *comparison) damage(kind Damage, path, format string, args ...any) {
	c.report(path, format, args...)
	if c.stored {
		c.changes[len(c.changes)-1].Damage = kind
	}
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

func serves(spec *apiextensionsv1.CustomResourceDefinitionSpec) bool {
	return find(spec, func(v version) bool { return v.Served }) != nil
}

// Lost returns the paths at which objects of one schema can have a value that another has no place for.
func Lost(from, to apiextensionsv1.JSONSchemaProps) (paths []string) {
	c := comparison{stored: true}
	from.XEmbeddedResource, to.XEmbeddedResource = true, true
	c.schema("", from, to)
	for _, change := range c.changes {
		if change.Damage != "" {
			paths = append(paths, change.Path)
		}
	}
	return paths
}
