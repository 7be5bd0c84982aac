package form

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/url"
	"strconv"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/coppice-dev/coppice/internal/base/inputlimit"
)

// Read returns the object that a browser has sent for this form, after any button add or remove has had its effect.
// It also names the field that should get the focus.
//
// If some text cannot be read, the object is nil. The fields then hold what was typed, and the errors.
func (f *Field) Read(sent url.Values) (object map[string]any, focus string) {
	r := &reading{sent: sent}
	object, _ = r.read(f).(map[string]any)
	if r.failed {
		return nil, ""
	}
	return object, r.focus
}

type reading struct {
	sent   url.Values
	focus  string
	failed bool
}

func (r *reading) fail(f *Field, message string) {
	f.Errors, r.failed = append(f.Errors, message), true
}

// asSent is what a browser makes of a text that nobody has touched.
var asSent = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\x00", "\uFFFD").Replace

// typed updates a text from its control, and reports whether someone has changed it.
func (r *reading) typed(name string, text *string) bool {
	if !r.sent.Has(name) || asSent(r.sent.Get(name)) == asSent(*text) {
		return false
	}
	*text = asSent(r.sent.Get(name))
	return true
}

func (r *reading) pressed(button string, f *Field) bool { return r.sent.Get(button) == f.Name }

// read returns nil for a value that is absent.
func (r *reading) read(f *Field) any {
	switch f.Control {
	case Absent:
		if r.pressed("add", f) {
			r.focus = f.Name
			return f.blank()
		}
		return nil
	case Group:
		return r.readGroup(f)
	case List:
		return r.readList(f)
	case Map:
		return r.readMap(f)
	}
	if !r.typed(f.Name, &f.Text) && f.value != nil {
		return f.value
	}
	value, err := f.parse()
	if err != nil {
		r.fail(f, err.Error())
	}
	return value
}

func (r *reading) readGroup(f *Field) any {
	object := map[string]any{}
	if before, present := f.value.(map[string]any); present {
		object = maps.Clone(before)
	}
	for _, child := range f.Children {
		value := r.read(child)
		if child.Removable && r.pressed("remove", child) {
			value, r.focus = nil, child.Name
		}
		if value != nil {
			object[child.Label] = value
		} else if child.value != nil { // a null stays
			delete(object, child.Label)
		}
	}
	return object
}

func (r *reading) readList(f *Field) any {
	items := []any{}
	for _, child := range f.Children {
		if r.pressed("remove", child) {
			r.focus = f.Name
		} else {
			items = append(items, r.read(child))
		}
	}
	if r.pressed("add", f) {
		r.focus, items = fmt.Sprint(f.Name, "-", len(items)), append(items, f.blank())
	}
	if len(items) == 0 && (f.value == nil || (len(f.Children) > 0 && !f.Required)) {
		return nil
	}
	return items
}

func (r *reading) readMap(f *Field) any {
	object := map[string]any{}
	for _, child := range f.Children {
		r.typed(child.KeyName(), &child.Key)
		if r.pressed("remove", child) {
			r.focus = f.Name
			continue
		}
		_, repeated := object[child.Key]
		switch value := r.read(child); {
		case child.Key == "" && !child.Removable && child.Text == "":
		case child.Key == "" && !child.Removable:
			r.fail(child, "This value needs a key.")
		case repeated:
			r.fail(child, "Another entry has this key.")
		default:
			object[child.Key] = value
		}
	}
	if r.pressed("add", f) {
		r.focus = fmt.Sprint(f.Name, "-", len(object))
	}
	if len(object) == 0 && (f.value == nil || len(f.Children) > 1) {
		return nil
	}
	return object
}

func (f *Field) parse() (any, error) {
	s, word := f.schema, strings.TrimSpace(f.Text)
	whole, notWhole := strconv.ParseInt(word, 10, 64)
	switch {
	case f.Control == YAML:
		return Parse(f.Text)
	case s.IntOrString && notWhole == nil:
		return whole, nil
	case (s.Type == "string" || s.IntOrString) && (f.Text != "" || f.isElement):
		return f.Text, nil
	case word == "":
		return nil, nil
	case s.Type == "boolean":
		return word == "true", nil
	case notWhole == nil:
		return whole, nil
	case s.Type == "integer":
		return nil, errors.New("this must be a whole number")
	}
	number, err := strconv.ParseFloat(word, 64)
	if err != nil || math.IsInf(number, 0) || math.IsNaN(number) {
		return nil, errors.New("this must be a number")
	}
	return number, nil
}

// MaxBytes bounds the text of an object that is edited.
const MaxBytes = 512 << 10

// ErrTooLarge refuses a text that is beyond MaxBytes, or that has too many parts.
var ErrTooLarge = errors.New("this is too large to edit in the console: use kubectl")

// Parse reads one document of YAML or JSON. That of no text is nil.
func Parse(text string) (value any, err error) {
	encoded := []byte(strings.TrimPrefix(text, "\uFEFF"))
	if len(encoded) > MaxBytes {
		return nil, ErrTooLarge
	}
	if !json.Valid(encoded) {
		if encoded, err = onlyDocument(encoded); err != nil {
			return nil, err
		}
	}
	if inputlimit.Overhead(encoded) > 16*MaxBytes {
		return nil, ErrTooLarge
	}
	if err := inputlimit.CheckJSON(encoded); err != nil {
		return nil, err
	}
	err = utiljson.Unmarshal(encoded, &value)
	return value, err
}

// onlyDocument converts YAML to JSON. The library would drop all documents but the first without a word.
func onlyDocument(text []byte) ([]byte, error) {
	only := []byte("null")
	for documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text))); ; {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return only, nil
		}
		if err == nil {
			err = inputlimit.CheckYAML(document, MaxBytes)
		}
		if err == nil {
			document, err = yaml.YAMLToJSONStrict(document)
		}
		switch {
		case err != nil:
			return nil, err
		case string(document) == "null":
		case string(only) != "null":
			return nil, errors.New("this has several documents: enter one object at a time")
		default:
			only = document
		}
	}
}
