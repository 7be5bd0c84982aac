// Package rules compiles the spec of a PublishedResource into functions of objects. It sends no requests.
//
// Start with Compile in rules.go.
package rules

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// Consumer is a workspace that binds the export. Its Path is empty unless the rules ask for it.
type Consumer struct{ ID, Path string }

// Rules say what becomes of the objects of one kind.
type Rules struct {
	Naming Naming
	// Objects and Namespaces are the filter.
	Objects, Namespaces labels.Selector
	Spec, Status        Mutations
	Related             []*Related
	// NeedsPaths is set if templates get the consumer's path.
	NeedsPaths bool
	// Syncs is false if objects get no copies.
	Syncs bool
}

// Compile returns a Problem that names the field of each rule that cannot work.
func Compile(spec *v1alpha1.PublishedResourceSpec) (*Rules, error) {
	r, errs := compile(spec)
	if len(errs) > 0 {
		return nil, invalid(errs)
	}
	return r, nil
}

// ForRemoval returns rules that sync nothing, and know enough to remove what was made. They work whatever is wrong with the spec.
func ForRemoval(spec *v1alpha1.PublishedResourceSpec) *Rules {
	r, _ := compile(spec)
	return &Rules{Naming: Naming{Shared: r.Naming.Shared}, Related: r.Related}
}

func invalid(errs []error) error { return fault.Problemf("InvalidRule", "%v", errors.Join(errs...)) }

func compile(spec *v1alpha1.PublishedResourceSpec) (*Rules, []error) {
	c := &compiler{paths: spec.EnableWorkspacePaths}
	r := &Rules{
		Naming:     c.naming("spec.naming", spec.Naming),
		Objects:    c.filter("spec.filter.resource", spec.Filter.Resource),
		Namespaces: c.filter("spec.filter.namespace", spec.Filter.Namespace),
		Spec:       c.mutations("spec.mutation.spec", spec.Mutation.Spec),
		Status:     c.mutations("spec.mutation.status", spec.Mutation.Status),
		NeedsPaths: spec.EnableWorkspacePaths,
		Syncs:      spec.Syncs(),
	}
	for i, related := range spec.Related {
		field := fmt.Sprintf("spec.related[%d]", i)
		if slices.ContainsFunc(r.Related, func(other *Related) bool { return other.Identifier == related.Identifier }) {
			c.failf(field+".identifier", "%q is used twice", related.Identifier)
		}
		r.Related = append(r.Related, c.related(field, related))
	}
	return r, c.errs
}

// compiler collects errors, so that a provider sees all of them at once. What has an error must not be run.
type compiler struct {
	paths bool
	errs  []error
}

func (c *compiler) failf(field, format string, args ...any) {
	c.errs = append(c.errs, fmt.Errorf("%s: %s", field, fmt.Sprintf(format, args...)))
}

func (c *compiler) check(field string, err error) {
	if err != nil {
		c.failf(field, "%v", err)
	}
}

// exactlyOne checks a group of fields that exclude each other.
func (c *compiler) exactlyOne(field, names string, given ...bool) {
	if len(slices.DeleteFunc(given, func(is bool) bool { return !is })) != 1 {
		c.failf(field, "give exactly one of %s", names)
	}
}

func (c *compiler) filter(field string, selector *metav1.LabelSelector) labels.Selector {
	if selector == nil {
		return labels.Everything()
	}
	compiled, err := metav1.LabelSelectorAsSelector(selector)
	c.check(field, err)
	return compiled
}

// Failed is the reason of a Problem that a rule has with one object.
const Failed = "RuleFailed"

// failed is the error of a rule that does not work for one object.
func failed(field string, err error) error {
	return fault.Problemf(Failed, "the provider's rule %s fails for this object: %v", field, err)
}
