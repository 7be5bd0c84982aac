package limit

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apiserver/pkg/admission"

	"github.com/coppice-dev/coppice/internal/cluster"
	"github.com/coppice-dev/coppice/internal/identity"
	"github.com/coppice-dev/coppice/internal/object"
)

// overrideGuard lets only the server's admins change the limits of one workspace.
type overrideGuard struct{}

func (overrideGuard) Handles(operation admission.Operation) bool {
	return operation == admission.Create || operation == admission.Update
}

func (overrideGuard) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if object.TargetFrom(ctx).Resource != cluster.Resource {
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
	for kind := range kinds {
		was, had := before[kind.Annotation()]
		is, has := next.GetAnnotations()[kind.Annotation()]
		if had == has && was == is {
			continue
		}
		if !identity.In(a.GetUserInfo(), identity.Masters, identity.Admins) {
			return admission.NewForbidden(a, fmt.Errorf("only %s and %s can change the annotation %s", identity.Masters, identity.Admins, kind.Annotation()))
		}
		if _, err := Parse(is); has && err != nil {
			return admission.NewForbidden(a, fmt.Errorf("the annotation %s cannot be %.40q: %w", kind.Annotation(), is, err))
		}
	}
	return nil
}
