package admissionchain

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"

	"maps"
	"reflect"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Request is one write of a T.
type Request[T any] struct {
	admission.Attributes
	*kv.Reader
	Cluster logicalcluster.ID
	// Old is nil for a create, and New for a delete. Those of a custom resource lack their managedFields.
	Old, New *T
	// ThroughVirtualWorkspace is set if the write has a Route.Virtual.
	ThroughVirtualWorkspace bool
}

// Forbid returns the 403 that refuses the request.
func (r *Request[T]) Forbid(format string, args ...any) error {
	return admission.NewForbidden(r.Attributes, fmt.Errorf(format, args...))
}

// Hooks are what a kind asks of clients' writes. The server's own writes skip them.
type Hooks[T any] struct {
	// Mutate may change New, before it has been validated. It sees no deletes and no subresources.
	Mutate func(*Request[T]) error
	// Validate sees every write, with the object as it will be stored.
	Validate func(*Request[T]) error

	// Version is that of T. A kind with several must set it: writes in the others are converted for the hooks.
	Version string
	// HasPath gives every object the annotation kcp.io/path.
	HasPath bool
	// Writable are the reserved labels and annotations that are meant for this
	// kind's users. A key that ends in "/" stands for its whole domain.
	Writable []string
	// Replaced are those that a new object may carry, as a copied manifest does,
	// because the server overwrites them.
	Replaced []string
	// Finalizers belong to the server. Only masters can remove them.
	Finalizers []string
}

// KindHooks are Hooks with their type hidden.
type KindHooks struct {
	resource                       object.Resource
	mutate, validate               func(*Write) error
	hasPath                        bool
	writable, replaced, finalizers []string
}

// HooksOf returns the entry of a store's resource in Config.Kinds.
func HooksOf[T any](store *object.TypedStore[T], hooks Hooks[T]) KindHooks {
	kind := KindHooks{
		resource: store.Resource, hasPath: hooks.HasPath, writable: hooks.Writable, replaced: hooks.Replaced, finalizers: hooks.Finalizers,
	}
	if hooks.Mutate != nil {
		kind.mutate = func(w *Write) error {
			return inVersion(hooks.Version, w.Attributes, w.Interfaces, true, func(a admission.Attributes) error {
				return mutate(w, a, hooks.Mutate)
			})
		}
	}
	if hooks.Validate != nil {
		kind.validate = Validator(hooks.Version, hooks.Validate)
	}
	return kind
}

// Validator returns a plugin that shows each write to the check. The version is as in Hooks.
func Validator[T any](version string, check func(*Request[T]) error) func(*Write) error {
	return func(w *Write) error {
		return inVersion(version, w.Attributes, w.Interfaces, false, func(a admission.Attributes) error {
			request, err := requestOf[T](w, a)
			if err != nil {
				return err
			}
			return check(request)
		})
	}
}

// All returns a Validate that makes the checks in order, up to the first refusal.
func All[T any](checks ...func(*Request[T]) error) func(*Request[T]) error {
	return func(r *Request[T]) error {
		for _, check := range checks {
			if err := check(r); err != nil {
				return err
			}
		}
		return nil
	}
}

func requestOf[T any](w *Write, a admission.Attributes) (*Request[T], error) {
	request, err := Typed[T](w.fresh(), a)
	if err == nil {
		request.ThroughVirtualWorkspace = w.Virtual != nil
	}
	return request, err
}

func mutate[T any](w *Write, a admission.Attributes, change func(*Request[T]) error) error {
	request, malformed := requestOf[T](w, a)
	if malformed != nil {
		return nil //nolint:nilerr // The schema's validation names the field; should it not, Validate refuses.
	}
	u, isUnstructured := a.GetObject().(*unstructured.Unstructured)
	if !isUnstructured {
		return change(request)
	}
	before := any(any(request.New).(runtime.Object).DeepCopyObject()).(*T)
	if err := change(request); err != nil || reflect.DeepEqual(before, request.New) {
		return err
	}
	return applyChange(u, before, request.New)
}

// applyChange carries over only what differs between two typed forms of u. The
// whole of a typed form would supply required fields that the client left out.
func applyChange[T any](u *unstructured.Unstructured, before, after *T) error {
	from, err := runtime.DefaultUnstructuredConverter.ToUnstructured(before)
	if err != nil {
		return err
	}
	to, err := runtime.DefaultUnstructuredConverter.ToUnstructured(after)
	if err == nil {
		mergeDifference(u.Object, from, to)
	}
	return err
}

// Typed returns the request with its objects as Ts. Those of another kind, such as a TokenRequest, are left nil.
func Typed[T any](r *kv.Reader, a admission.Attributes) (*Request[T], error) {
	request := &Request[T]{Attributes: a, Reader: r, Cluster: logicalcluster.From(r.Context())}
	var err error
	if request.Old, err = as[T](a.GetOldObject()); err == nil {
		request.New, err = as[T](a.GetObject())
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("this is not a valid %s: %v", a.GetKind().Kind, err))
	}
	return request, nil
}

func as[T any](obj runtime.Object) (*T, error) {
	if u, ok := obj.(*unstructured.Unstructured); ok {
		typed := new(T)
		return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(withoutManagedFields(u.Object), typed)
	}
	typed, _ := any(obj).(*T)
	return typed, nil
}

// withoutManagedFields saves most of a conversion's time. The result shares all else with the object.
func withoutManagedFields(object map[string]any) map[string]any {
	metadata, _ := object["metadata"].(map[string]any)
	if metadata["managedFields"] == nil {
		return object
	}
	object, metadata = maps.Clone(object), maps.Clone(metadata)
	delete(metadata, "managedFields")
	object["metadata"] = metadata
	return object
}
