package fieldowners

import (
	"strings"
	"time"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/coppice-dev/coppice/internal/base/jsontree"
)

// This file moves the managedFields of a custom object to and from sets. The library would go through a Go type and through text.

const fieldsType = "FieldsV1"

// itself is the key that makes a field with children a member too.
const itself = "."

// owner tells the entries of one version apart.
type owner struct{ manager, operation, subresource string }

func ownerOf(entry map[string]any) owner {
	return owner{jsontree.Text(entry, "manager"), jsontree.Text(entry, "operation"), jsontree.Text(entry, "subresource")}
}

// id is unique, since no manager has a control character in its name.
func (o owner) id() string { return o.manager + "\n" + o.operation + "\n" + o.subresource }

func now() string { return time.Now().UTC().Format(time.RFC3339) }

func (m *Manager) entry(of owner, time string, owned *fieldpath.Set) (map[string]any, error) {
	fields, err := treeOf(owned)
	entry := map[string]any{"operation": of.operation, "apiVersion": m.version, "fieldsType": fieldsType, "fieldsV1": fields}
	for _, optional := range [...][2]string{{"manager", of.manager}, {"subresource", of.subresource}, {"time", time}} {
		if optional[1] != "" {
			entry[optional[0]] = optional[1]
		}
	}
	return entry, err
}

func treeOf(set *fieldpath.Set) (map[string]any, error) {
	tree := map[string]any{}
	for at := range set.Children.All() {
		key, err := keyOf(at)
		if err != nil {
			return nil, err
		}
		inner, _ := set.Children.Get(at)
		below, err := treeOf(inner)
		if err != nil {
			return nil, err
		}
		if set.Members.Has(at) {
			below[itself] = map[string]any{}
		}
		tree[key] = below
	}
	for at := range set.Members.All() {
		if _, done := set.Children.Get(at); done {
			continue
		}
		key, err := keyOf(at)
		if err != nil {
			return nil, err
		}
		tree[key] = map[string]any{}
	}
	return tree, nil
}

func keyOf(at fieldpath.PathElement) (string, error) {
	if at.FieldName != nil {
		return "f:" + *at.FieldName, nil
	}
	return fieldpath.SerializePathElement(at)
}

// readTree fills an empty set from a tree that has only maps. It fails if two keys are spellings of one.
func readTree(tree map[string]any, into *fieldpath.Set) bool {
	for key, field := range tree {
		if key == itself {
			continue
		}
		at, err := elementAt(key)
		if err != nil {
			return false
		}
		if _, again := into.Children.Get(at); again || into.Members.Has(at) {
			return false
		}
		below := field.(map[string]any)
		children := len(below)
		if below[itself] != nil {
			children--
		}
		if children == 0 || children < len(below) {
			into.Members.Insert(at)
		}
		if children > 0 && !readTree(below, into.Children.Descend(at)) {
			return false
		}
	}
	return true
}

func elementAt(key string) (fieldpath.PathElement, error) {
	if name, isField := strings.CutPrefix(key, "f:"); isField {
		return fieldpath.FieldNameElement(name), nil
	}
	return fieldpath.DeserializePathElement(key)
}
