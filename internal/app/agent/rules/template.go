package rules

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha3"
	"encoding/base64"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"text/template"
)

// errNoValue means that a template has printed a field which its object lacks.
var errNoValue = errors.New("the template prints a field that is not set")

// text is a template that is given a D.
type text[D any] struct {
	field    string
	template *template.Template
}

func parse[D any](c *compiler, field, source string) text[D] {
	parsed, err := template.New("").Funcs(functions).Parse(source)
	if err != nil {
		c.failf(field, "%v", err)
		return text[D]{field, template.Must(template.New("").Parse(""))}
	}
	t := text[D]{field, parsed}
	// A trial finds a misspelt variable. Its other errors may be due to the lack of an object.
	var nothing D
	if _, err := t.render(nothing); err != nil && strings.Contains(err.Error(), "in type "+reflect.TypeFor[D]().String()) {
		c.failf(field, "%v", err)
	}
	if strings.Contains(source, ".ClusterPath") && !c.paths {
		c.failf(field, ".ClusterPath needs spec.enableWorkspacePaths")
	}
	return t
}

func (t text[D]) render(data D) (string, error) { return execute(t.template, data) }

func execute[D any](t *template.Template, data D) (string, error) {
	var out strings.Builder
	if err := t.Execute(&out, data); err != nil {
		return "", err
	}
	if strings.Contains(out.String(), "<no value>") {
		return "", errNoValue
	}
	return strings.TrimSpace(out.String()), nil
}

// constant returns what the template gives in the service cluster if nothing of a tenant's goes into that, and otherwise "".
func (t text[D]) constant() string {
	result, err := execute(t.template, struct{ Side string }{"service"})
	if err != nil {
		return ""
	}
	return result
}

// Hash returns 40 digits, which fit in a label whatever the text. It is the hash of api-syncagent's labels.
func Hash(text string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(text))) }

func sha3sum(text string) string { return fmt.Sprintf("%x", sha3.Sum256([]byte(text))) }

func sha3short(text string, length ...int) string {
	return trunc(cmp.Or(cmp.Or(length...), 20), sha3sum(text))
}

// trunc keeps the start of a text or, for a negative length, its end.
func trunc(length int, text string) string {
	if length < 0 {
		return text[max(0, len(text)+length):]
	}
	return text[:min(length, len(text))]
}

// functions are api-syncagent's hashes, and the commonest of Helm's functions. None of them reads the environment or the time.
var functions = template.FuncMap{
	"sha3sum": sha3sum, "sha3short": sha3short, "sha1sum": Hash,
	"shortHash": func(text string) string { return Hash(text)[:20] },
	"sha256sum": func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) },
	"lower":     strings.ToLower, "upper": strings.ToUpper, "trim": strings.TrimSpace, "trunc": trunc,
	"trimPrefix": func(prefix, text string) string { return strings.TrimPrefix(text, prefix) },
	"trimSuffix": func(suffix, text string) string { return strings.TrimSuffix(text, suffix) },
	"hasPrefix":  func(prefix, text string) bool { return strings.HasPrefix(text, prefix) },
	"hasSuffix":  func(suffix, text string) bool { return strings.HasSuffix(text, suffix) },
	"contains":   func(part, text string) bool { return strings.Contains(text, part) },
	"replace":    func(old, replacement, text string) string { return strings.ReplaceAll(text, old, replacement) },
	"splitList":  func(separator, text string) []string { return strings.Split(text, separator) },
	"join":       func(separator string, parts []string) string { return strings.Join(parts, separator) },
	"toString":   fmt.Sprint,
	"quote":      func(value any) string { return strconv.Quote(fmt.Sprint(value)) },
	"b64enc":     func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) },
	"b64dec": func(text string) (string, error) {
		decoded, err := base64.StdEncoding.DecodeString(text)
		return string(decoded), err
	},
	"default": func(fallback, value any) any {
		if set, _ := template.IsTrue(value); set {
			return value
		}
		return fallback
	},
}
