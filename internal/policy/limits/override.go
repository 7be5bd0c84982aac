package limits

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apiserver/pkg/admission"

	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// overrideGuard lets only the server's admins change the limits of one workspace, or whether it is a tenant.
type overrideGuard struct{}

func (overrideGuard) Handles(operation admission.Operation) bool {
	return operation == admission.Create || operation == admission.Update
}

func (overrideGuard) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if object.TargetFrom(ctx).Resource != directory.Resource {
		return nil
	}
	next, err := meta.Accessor(a.GetObject())
	if err != nil {
		return err
	}
	var before map[string]string
	if a.GetOperation() == admission.Update {
		old, err := meta.Accessor(a.GetOldObject())
		if err != nil {
			return err
		}
		before = old.GetAnnotations()
	}
	// What is refused today cannot already be there when a later release gives it a meaning.
	for key, is := range next.GetAnnotations() {
		if was, had := before[key]; strings.HasPrefix(key, "coppice.dev/") && guarded[key] == nil && (!had || was != is) {
			known := strings.Join(slices.Sorted(maps.Keys(guarded)), ", ")
			return admission.NewForbidden(a, fmt.Errorf("the annotation %s is none of %s", key, known))
		}
	}
	for key, parse := range guarded {
		was, had := before[key]
		is, has := next.GetAnnotations()[key]
		if had == has && was == is {
			continue
		}
		if !userinfo.In(a.GetUserInfo(), userinfo.Masters, userinfo.Admins) {
			return admission.NewForbidden(a,
				fmt.Errorf("only %s and %s can change the annotation %s", userinfo.Masters, userinfo.Admins, key))
		}
		if err := parse(is); has && err != nil {
			return admission.NewForbidden(a, fmt.Errorf("the annotation %s cannot be %.40q: %w", key, is, err))
		}
	}
	return nil
}

// guarded has the check of each annotation's value.
var guarded = func() map[string]func(string) error {
	checks := map[string]func(string) error{directory.TenantAnnotation: func(text string) error {
		if text != "true" && text != "false" {
			return errors.New(`give "true" or "false"`)
		}
		return nil
	}}
	for kind := range kinds {
		checks[kind.Annotation()] = func(text string) error {
			_, err := Parse(text)
			return err
		}
	}
	return checks
}()
