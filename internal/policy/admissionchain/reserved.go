package admissionchain

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/registry/generic/registry"

	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Reserved reports whether a label or annotation belongs to the server.
func Reserved(key string) bool { return ownerOf(key) == servers }

// ServerOwns is a descriptor.ServerKeys.
func (c *Chain) ServerOwns(resource schema.GroupResource, key string) bool {
	if owner := ownerOf(key); owner != servers {
		return owner == restored
	}
	var kind KindHooks
	for stored, hooks := range c.kinds {
		if stored.GroupResource() == resource {
			kind = hooks
		}
	}
	return kind.reserves(key)
}

func (k KindHooks) reserves(key string) bool {
	return Reserved(key) && !slices.Contains(k.writable, key) && !slices.Contains(k.writable, domainOf(key))
}

// protectReserved refuses changes to the labels, annotations and finalizers
// that belong to the server. It puts back those that a client merely left out.
func protectReserved(a admission.Attributes, obj metav1.Object, kind KindHooks) error {
	if userinfo.IsSystem(a.GetUserInfo()) {
		return nil
	}
	var old metav1.Object = &metav1.ObjectMeta{}
	if a.GetOperation() == admission.Create {
		kind.writable = slices.Concat(kind.writable, kind.replaced)
	} else {
		var err error
		if old, err = meta.Accessor(a.GetOldObject()); err != nil {
			return err
		}
	}
	refuse := func(cause error) error {
		// A stale copy differs in what the server has changed since, and its client knows how to retry a conflict.
		if version := obj.GetResourceVersion(); a.GetOperation() == admission.Update &&
			version != "" && version != old.GetResourceVersion() {
			return apierrors.NewConflict(a.GetResource().GroupResource(), a.GetName(), errors.New(registry.OptimisticLockErrorMsg))
		}
		return admission.NewForbidden(a, cause)
	}
	labels, err := kind.keepReserved("label", old.GetLabels(), obj.GetLabels())
	if err != nil {
		return refuse(err)
	}
	annotations, err := kind.keepReserved("annotation", old.GetAnnotations(), obj.GetAnnotations())
	if err != nil {
		return refuse(err)
	}
	obj.SetLabels(labels)
	obj.SetAnnotations(annotations)

	for _, finalizer := range kind.finalizers {
		if slices.Contains(old.GetFinalizers(), finalizer) && !slices.Contains(obj.GetFinalizers(), finalizer) {
			if object.Terminating(old) {
				return refuse(fmt.Errorf("the finalizer %s belongs to the server, "+
					"which removes it when its work is done: leave it in the list", finalizer))
			}
			object.AddFinalizer(obj, finalizer)
		}
	}
	return nil
}

func (k KindHooks) keepReserved(what string, old, next map[string]string) (map[string]string, error) {
	for key, value := range next {
		if previous, had := old[key]; (!had || previous != value) && k.reserves(key) {
			return nil, fmt.Errorf("the %s %s is reserved for the server: leave it out, or send it back unchanged", what, key)
		}
	}
	for key, value := range old {
		if _, has := next[key]; !has && k.reserves(key) {
			kept := map[string]string{key: value}
			maps.Copy(kept, next)
			next = kept
		}
	}
	return next, nil
}
