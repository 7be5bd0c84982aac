package rules

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
)

// Primary is an object on both sides.
type Primary struct {
	Consumer       Consumer
	Original, Copy *unstructured.Unstructured
}

// On returns the object on one side.
func (p Primary) On(side v1alpha1.Side) *unstructured.Unstructured {
	if side == v1alpha1.Service {
		return p.Copy
	}
	return p.Original
}

// Pair is a name on the side of the origin, and on the other.
type Pair struct{ From, To string }

// Lister lists objects on the side of the origin.
type Lister func(labels.Selector) ([]unstructured.Unstructured, error)

// Locator finds the names of related objects, or of their namespaces.
type Locator struct {
	// Constant is the one name that it gives in the service cluster, if the rule names it outright.
	Constant string
	// Fixed is set if no tenant has a say in what it finds in the service cluster.
	Fixed bool
	// Lists is set for a selector.
	Lists bool

	// path is that of a reference.
	field, path string
	check       func(name string) error
	find        func(Primary, Lister) ([]Pair, error)
}

// mostRelated bounds the work that one object can cause.
const mostRelated = 200

// Find returns valid names. A name that is not set yet is no error. The errors of list are returned as they are.
func (l *Locator) Find(primary Primary, list Lister) ([]Pair, error) {
	found, err := l.find(primary, list)
	if err != nil {
		return nil, err
	}
	if len(found) > mostRelated {
		return nil, failed(l.field, fmt.Errorf("it finds more than %d names", mostRelated))
	}
	var pairs []Pair
	for _, pair := range found {
		if pair.From == "" || pair.To == "" {
			continue
		}
		if err := errors.Join(l.check(pair.From), l.check(pair.To)); err != nil {
			return nil, failed(l.field, err)
		}
		pairs = append(pairs, pair)
	}
	return pairs, nil
}

func (c *compiler) locator(field string, origin v1alpha1.Side, spec v1alpha1.Locator, check func(string) error) *Locator {
	c.exactlyOne(field, "reference, template and selector", spec.Reference != nil, spec.Template != nil, spec.Selector != nil)
	l := &Locator{Lists: spec.Selector != nil, field: field, check: check}
	switch {
	case spec.Reference != nil:
		l.path = spec.Reference.Path
		l.find = l.onEachSide(origin, c.reference(field+".reference", spec.Reference))
	case spec.Template != nil:
		template := parse[sideData](c, field+".template", spec.Template.Template)
		l.Constant = template.constant()
		l.Fixed = l.Constant != ""
		l.find = l.onEachSide(origin, func(p Primary, side v1alpha1.Side) ([]string, error) {
			name, err := template.render(sideData{string(side), p.On(side).Object, p.Consumer.ID, p.Consumer.Path})
			if errors.Is(err, errNoValue) {
				return nil, nil
			}
			return []string{name}, err
		})
	case spec.Selector != nil:
		l.find, l.Fixed = c.selector(field+".selector", spec.Selector)
	}
	return l
}

type sideData struct {
	Side                     string
	Object                   map[string]any
	ClusterName, ClusterPath string
}

type namesOn func(Primary, v1alpha1.Side) ([]string, error)

// onEachSide pairs the names of the two sides by their positions.
func (l *Locator) onEachSide(origin v1alpha1.Side, names namesOn) func(Primary, Lister) ([]Pair, error) {
	return func(p Primary, _ Lister) (pairs []Pair, _ error) {
		from, errFrom := names(p, origin)
		to, errTo := names(p, origin.Other())
		switch err := errors.Join(errFrom, errTo); {
		case err != nil:
			return nil, failed(l.field, err)
		case len(from) == 0 || len(to) == 0:
			return nil, nil
		case len(from) != len(to):
			return nil, failed(l.field, fmt.Errorf("it finds %d names on one side, and %d on the other", len(from), len(to)))
		}
		for i := range from {
			pairs = append(pairs, Pair{from[i], to[i]})
		}
		return pairs, nil
	}
}

func (c *compiler) reference(field string, spec *v1alpha1.Reference) namesOn {
	if spec.Path == "" || strings.ContainsAny(spec.Path[:1], "{.$") {
		c.failf(field+".path", "%q is no path: write one such as spec.secretName", spec.Path)
	}
	replace := c.regex(field+".regex", spec.Regex)
	return func(p Primary, side v1alpha1.Side) (names []string, _ error) {
		document, err := p.On(side).MarshalJSON()
		for _, value := range gjson.GetBytes(document, spec.Path).Array() {
			name := value.String()
			if name != "" {
				name = replace(name)
			}
			names = append(names, name)
		}
		return names, err
	}
}

type selectorData struct {
	LocalObject, RemoteObject map[string]any
	ClusterName, ClusterPath  string
	// These are set for a rewrite.
	Value         string
	RelatedObject map[string]any
}

func (c *compiler) selector(field string, spec *v1alpha1.Selector) (find func(Primary, Lister) ([]Pair, error), fixed bool) {
	if len(spec.MatchLabels)+len(spec.MatchExpressions) == 0 {
		c.failf(field, "it would match everything: give matchLabels or matchExpressions")
	}
	c.filter(field, &metav1.LabelSelector{MatchExpressions: spec.MatchExpressions})
	type label struct{ key, value text[selectorData] }
	var matchLabels []label
	fixed = true
	for key, value := range spec.MatchLabels {
		l := label{parse[selectorData](c, field+".matchLabels", key), parse[selectorData](c, field+".matchLabels", value)}
		matchLabels, fixed = append(matchLabels, l), fixed && l.key.constant() != "" && l.value.constant() != ""
	}
	rewrite := c.rewrite(field+".rewrite", spec.Rewrite)

	return func(p Primary, list Lister) (pairs []Pair, _ error) {
		data := selectorData{
			LocalObject: p.Copy.Object, RemoteObject: p.Original.Object, ClusterName: p.Consumer.ID, ClusterPath: p.Consumer.Path,
		}
		rendered := &metav1.LabelSelector{MatchLabels: map[string]string{}, MatchExpressions: spec.MatchExpressions}
		for _, l := range matchLabels {
			key, errKey := l.key.render(data)
			value, errValue := l.value.render(data)
			if err := errors.Join(errKey, errValue); errors.Is(err, errNoValue) {
				return nil, nil
			} else if err != nil {
				return nil, failed(field, err)
			}
			rendered.MatchLabels[key] = value
		}
		selector, err := metav1.LabelSelectorAsSelector(rendered)
		if err != nil {
			return nil, failed(field, err)
		}
		found, err := list(selector)
		if err != nil {
			return nil, err
		}
		for _, object := range found {
			data.Value, data.RelatedObject = object.GetName(), object.Object
			name, err := rewrite(data)
			if err != nil {
				return nil, failed(field+".rewrite", err)
			}
			pairs = append(pairs, Pair{object.GetName(), name})
		}
		return pairs, nil
	}, fixed
}

func (c *compiler) rewrite(field string, spec v1alpha1.Rewrite) func(selectorData) (string, error) {
	c.exactlyOne(field, "regex and template", spec.Regex != nil, spec.Template != nil)
	if spec.Template != nil {
		return parse[selectorData](c, field+".template", spec.Template.Template).render
	}
	replace := c.regex(field+".regex", spec.Regex)
	return func(data selectorData) (string, error) { return replace(data.Value), nil }
}
