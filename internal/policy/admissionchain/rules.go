package admissionchain

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Request is one write of a T.
type Request[T any] struct {
	admission.Attributes
	*kv.Reader
	Cluster logicalcluster.ID
	// Old is nil for a create, and New for a delete.
	Old, New *T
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

	// Version is that of T. A kind with several must set it: writes in the others are converted for the rules.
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

type rule func(*kv.Reader, admission.Attributes, admission.ObjectInterfaces) error

// kindRules is Rules with its type hidden.
type kindRules struct {
	version                        string
	mutate                         rule
	validate                       []rule
	hasPath                        bool
	writable, replaced, finalizers []string
}

// SetHooks gives a resource its rules.
func SetHooks[T any](c *Chain, table *object.TypedStore[T], rules Hooks[T]) {
	kind := kindRules{
		version: rules.Version, hasPath: rules.HasPath, writable: rules.Writable, replaced: rules.Replaced, finalizers: rules.Finalizers,
	}
	if rules.Mutate != nil {
		kind.mutate = func(r *kv.Reader, a admission.Attributes, o admission.ObjectInterfaces) error {
			return inVersion(rules.Version, a, o, true, func(a admission.Attributes) error { return mutate(r, a, rules.Mutate) })
		}
	}
	c.kinds[table.Resource] = kind
	if rules.Validate != nil {
		AlsoValidate(c, table, rules.Validate)
	}
}

// AlsoValidate adds to the Validate of a resource's rules, which another package may have set.
func AlsoValidate[T any](c *Chain, table *object.TypedStore[T], validate func(*Request[T]) error) {
	kind := c.kinds[table.Resource]
	version := kind.version
	kind.validate = append(kind.validate, func(r *kv.Reader, a admission.Attributes, o admission.ObjectInterfaces) error {
		return inVersion(version, a, o, false, func(a admission.Attributes) error {
			request, err := Typed[T](r, a)
			if err != nil {
				return err
			}
			return validate(request)
		})
	})
	c.kinds[table.Resource] = kind
}

func mutate[T any](r *kv.Reader, a admission.Attributes, change func(*Request[T]) error) error {
	request, malformed := Typed[T](r, a)
	if malformed != nil {
		return nil //nolint:nilerr // The schema's validation names the field; should it not, Validate refuses.
	}
	if err := change(request); err != nil {
		return err
	}
	u, isUnstructured := a.GetObject().(*unstructured.Unstructured)
	if !isUnstructured {
		return nil
	}
	before, err := Typed[T](r, a)
	if err != nil {
		return err
	}
	return applyChange(u, before.New, request.New)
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
		return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, typed)
	}
	typed, _ := any(obj).(*T)
	return typed, nil
}
