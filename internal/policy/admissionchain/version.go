package admissionchain

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
)

// converted is a write with its objects in another version.
type converted struct {
	admission.Attributes
	old, next runtime.Object
}

func (c converted) GetOldObject() runtime.Object { return c.old }
func (c converted) GetObject() runtime.Object    { return c.next }

// inVersion shows a write to a rule in the rule's own version, and carries back what a mutating one changes.
func inVersion(
	version string, a admission.Attributes, o admission.ObjectInterfaces, mutates bool, rule func(admission.Attributes) error,
) error {
	if version == "" || a.GetKind().Version == version {
		return rule(a)
	}
	convert := func(obj runtime.Object, version string) (runtime.Object, error) {
		if obj == nil {
			return nil, nil
		}
		out, err := o.GetObjectConvertor().ConvertToVersion(obj, schema.GroupVersion{Group: a.GetKind().Group, Version: version})
		if err != nil {
			return nil, apierrors.NewBadRequest(fmt.Sprintf("this is not a valid %s: %v", a.GetKind().Kind, err))
		}
		return out, nil
	}
	old, err := convert(a.GetOldObject(), version)
	if err != nil {
		return err
	}
	next, err := convert(a.GetObject(), version)
	if err != nil {
		return err
	}
	if !mutates {
		return rule(converted{a, old, next})
	}
	// Only the rule's own changes go back: a round trip would also mend what validation should refuse.
	before, err := convert(next, a.GetKind().Version)
	if err != nil {
		return err
	}
	if err := rule(converted{a, old, next}); err != nil {
		return err
	}
	after, err := convert(next, a.GetKind().Version)
	if err == nil {
		mergeDifference(content(a.GetObject()), content(before), content(after))
	}
	return err
}

// content cannot fail: only kinds that a schema defines have several versions.
func content(obj runtime.Object) map[string]any { return obj.(*unstructured.Unstructured).Object }
