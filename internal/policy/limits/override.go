package limits

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apiserver/pkg/admission"

	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
)

// ValidateOverrides lets only the server's admins change the limits in a LogicalCluster, or whether it is a tenant.
func ValidateOverrides(a *admissionchain.Write) error {
	if a.GetOperation() != admission.Create && a.GetOperation() != admission.Update {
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
		if was, had := before[key]; strings.HasPrefix(key, "coppice.dev/") && overrides[key] == nil && (!had || was != is) {
			known := strings.Join(slices.Sorted(maps.Keys(overrides)), ", ")
			return admission.NewForbidden(a, fmt.Errorf("the annotation %s is none of %s", key, known))
		}
	}
	for key, parse := range overrides {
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

// overrides has the check of each annotation's value.
var overrides = func() map[string]func(string) error {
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
