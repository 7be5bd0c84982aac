// Package form turns a schema and an object into the fields of an HTML form, and what a browser sends back into an object.
//
// A form keeps all that it does not show, and every value whose field has not been changed. Start with Document.Build in form.go.
// read.go is the way back, and merge.go joins an edit with those of others.
package form

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/yaml"
)

// Beyond these bounds, a value is one field of YAML.
const maxDepth, maxFields, maxChildren = 10, 1500, 100

// Control is how a field is shown.
type Control string

// The controls.
const (
	Line   Control = "line"
	Text   Control = "text"
	Choice Control = "choice"
	YAML   Control = "yaml"
	Group  Control = "group"
	List   Control = "list"
	// Map has a Line or a Text with a Key for each entry, and an empty one for the next.
	Map Control = "map"
	// Absent is a Group that the object does not have, and can be given.
	Absent Control = "absent"
)

// Field is one value of an object.
type Field struct {
	// Name is unique in its form, and fit for an id. Path is as in the server's errors.
	Name, Path         string
	Label, Description string
	Control            Control
	// Key is that of a Map's entry, and Text what the control holds.
	Key, Text string
	// Hint says what may be typed, and Default what the server puts in if nothing is.
	Hint, Default string
	Choices       []string
	Required      bool
	// Removable is set for a List's item, and for a Group that can be Absent.
	Removable bool
	Focus     bool
	Children  []*Field
	Errors    []string

	schema *Schema
	// blank is what Add puts into a List, or in the place of an Absent group.
	blank func() any
	value any
	// isElement is set in a List or a Map, where an empty text is a value.
	isElement bool
}

// KeyName is that of the control with a Map entry's Key.
func (f *Field) KeyName() string { return f.Name + ".key" }

type builder struct {
	*Document
	fields int
}

// Build returns the Group of an object, with a field for each of the schema's properties.
func (d *Document) Build(s *Schema, object map[string]any) *Field {
	root := &Field{Name: "f", Control: Group, Required: true, schema: s, value: object}
	(&builder{Document: d}).addProperties(root, object, 0)
	return root
}

// Initial returns what a new value starts as: its default, with the defaults of its properties and the objects that it requires.
func (d *Document) Initial(s *Schema) any { return d.initial(s, 0) }

func (d *Document) initial(s *Schema, depth int) any {
	s = d.resolve(s)
	value := s.standard()
	if len(s.Properties) == 0 || depth > maxDepth {
		return value
	}
	object, isObject := value.(map[string]any)
	if !isObject {
		object = map[string]any{}
	}
	for name, property := range s.Properties {
		if object[name] == nil && (d.resolve(property).standard() != nil || slices.Contains(s.Required, name)) {
			if value := d.initial(property, depth+1); value != nil {
				object[name] = value
			}
		}
	}
	return object
}

func (b *builder) addProperties(parent *Field, object map[string]any, depth int) {
	s := parent.schema
	rank := func(name string) int {
		if first := slices.Index([]string{"metadata", "name", "namespace"}, name); first >= 0 {
			return first
		} else if slices.Contains(s.Required, name) {
			return 3
		} else if b.resolve(s.Properties[name]).isScalar() {
			return 4
		}
		return 5
	}
	byRank := func(x, y string) int { return cmp.Or(cmp.Compare(rank(x), rank(y)), cmp.Compare(x, y)) }
	for _, name := range slices.SortedFunc(maps.Keys(s.Properties), byRank) {
		parent.Children = append(parent.Children, b.build(&Field{
			Name: parent.Name + "-" + escape(name), Path: strings.TrimPrefix(parent.Path+"."+name, "."), Label: name,
			Required: slices.Contains(s.Required, name), schema: b.resolve(s.Properties[name]), value: object[name],
		}, depth+1))
	}
}

var unusual = regexp.MustCompile(`[^a-zA-Z0-9]`)

func escape(name string) string {
	return unusual.ReplaceAllStringFunc(name, func(character string) string { return fmt.Sprintf("_%x_", character) })
}

// build chooses a field's control. A value that does not fit its schema is shown as YAML.
func (b *builder) build(f *Field, depth int) *Field {
	b.fields++
	s := f.schema
	if !f.isElement {
		f.Description = s.Description
	}
	object, isObject := f.value.(map[string]any)
	items, isList := f.value.([]any)
	roomy := depth <= maxDepth && b.fields < maxFields && max(len(object), len(items), len(s.Properties)) <= maxChildren
	switch {
	case s.isScalar() && !isObject && !isList:
		f.showScalar()
	case roomy && len(s.Properties) > 0 && f.value == nil && !f.Required && !f.isElement:
		f.Control, f.blank = Absent, func() any { return b.Initial(s) }
	case roomy && len(s.Properties) > 0 && (isObject || f.value == nil):
		f.Control, f.Removable = Group, !f.Required && f.Path != "spec"
		b.addProperties(f, object, depth)
	case roomy && s.Type == "array" && (isList || f.value == nil):
		b.addItems(f, items, depth)
	case roomy && (isObject || f.value == nil) && b.addEntries(f, object):
	default:
		f.Control, f.Text, f.Hint = YAML, Print(f.value), "YAML"
	}
	return f
}

func (b *builder) addItems(f *Field, items []any, depth int) {
	each := b.resolve(f.schema.Items)
	f.Control, f.blank = List, func() any { return b.Initial(each) }
	for i, item := range items {
		child := b.build(&Field{
			Name: fmt.Sprint(f.Name, "-", i), Path: fmt.Sprintf("%s[%d]", f.Path, i), Label: fmt.Sprint(f.Label, " ", i+1),
			schema: each, value: item, isElement: true,
		}, depth+1)
		child.Removable = true
		f.Children = append(f.Children, child)
	}
}

// addEntries reports whether the field is a map of scalars.
func (b *builder) addEntries(f *Field, object map[string]any) bool {
	each := b.resolve(parseSchema(f.schema.Values))
	if !each.isScalar() {
		return false
	}
	f.Control = Map
	for i, key := range append(slices.Sorted(maps.Keys(object)), "") {
		child := &Field{Name: fmt.Sprint(f.Name, "-", i), Path: f.Path + "[" + key + "]", Key: key, schema: each, isElement: true}
		if i < len(object) {
			child.value, child.Removable = object[key], true
		}
		if child.showScalar(); child.Control == Line && each.Type == "string" {
			child.Control = Text // such values are often whole files
		}
		f.Children = append(f.Children, child)
	}
	b.fields += len(f.Children)
	return true
}

func (f *Field) showScalar() {
	s := f.schema
	f.Control, f.Text, f.Default = Line, scalarText(f.value), scalarText(s.standard())
	f.Hint = map[string]string{"integer": "a whole number", "number": "a number"}[s.Type]
	f.Hint = cmp.Or(map[string]string{"byte": "base64", "date-time": "as in 2030-12-31T23:59:00Z"}[s.Format], f.Hint)
	if strings.ContainsAny(f.Text, "\r\n") {
		f.Control = Text
	} else if choices := s.choices(); len(choices) > 0 {
		f.Control = Choice
		for _, choice := range append(choices, f.value) {
			if text := scalarText(choice); text != "" && !slices.Contains(f.Choices, text) {
				f.Choices = append(f.Choices, text)
			}
		}
	}
}

func scalarText(value any) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(value)
}

// Print returns a value as YAML, and nothing for nil.
func Print(value any) string {
	if value == nil {
		return ""
	}
	text, err := yaml.Marshal(value)
	if err != nil { // YAML has no way to write some characters, and takes JSON
		text, err = json.MarshalIndent(value, "", "  ")
		utilruntime.Must(err)
	}
	return string(text)
}

// All yields the field and those inside it, parents first.
func (f *Field) All(yield func(*Field) bool) { f.walk(yield) }

func (f *Field) walk(yield func(*Field) bool) bool {
	return yield(f) && !slices.ContainsFunc(f.Children, func(child *Field) bool { return !child.walk(yield) })
}

// Blame puts an error at the innermost field that holds the path, and reports whether there is one.
func (f *Field) Blame(path, message string) bool {
	plain := strings.NewReplacer("[", ".", "]", "").Replace
	var nearest *Field
	for field := range f.All {
		if field != f && strings.HasPrefix(plain(path)+".", plain(field.Path)+".") &&
			(nearest == nil || len(field.Path) > len(nearest.Path)) {
			nearest = field
		}
	}
	if nearest == nil {
		return false
	}
	if plain(nearest.Path) != plain(path) {
		message = path + ": " + message
	}
	nearest.Errors = append(nearest.Errors, message)
	return true
}

// FocusOn gives the focus to the first control in the first field that matches.
func (f *Field) FocusOn(matches func(*Field) bool) {
	for field := range f.All {
		if !matches(field) {
			continue
		}
		for inner := range field.All {
			if inner.Control != Group && len(inner.Children) == 0 {
				inner.Focus = true
				return
			}
		}
	}
}
