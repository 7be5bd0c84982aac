package customresource

import (
	"fmt"

	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/coppice-dev/coppice/internal/base/inputlimit"
)

// strictness says what conform does about fields that do not belong.
type strictness int

const (
	// prune drops unknown fields, and refuses malformed metadata.
	prune strictness = iota
	// report is prune, and also returns the paths of what it dropped.
	report
	// repair drops malformed metadata too: what is stored must stay readable.
	repair
)

// schemaOf returns nil for an object of another kind, such as a Status.
func (s *shape) schemaOf(obj runtime.Object) *structural.Structural {
	kind := obj.GetObjectKind().GroupVersionKind()
	if kind != s.kind(kind.Version) {
		return nil
	}
	return s.schemas[kind.Version]
}

// conform makes an object fit its schema, and its metadata fit ObjectMeta.
func (s *shape) conform(u *unstructured.Unstructured, mode strictness) (unknown []string, err error) {
	if s.conforms(u) {
		return nil, nil
	}
	return s.coerce(u, mode)
}

// coerce is conform for any object.
func (s *shape) coerce(u *unstructured.Unstructured, mode strictness) (unknown []string, err error) {
	meta, hasMeta, unknown, err := objectmeta.GetObjectMetaWithOptions(u.Object, objectmeta.ObjectMetaOptions{
		DropMalformedFields: mode == repair, ReturnUnknownFieldPaths: mode == report,
	})
	if err != nil {
		return nil, err
	}
	if schema := s.schemaOf(u); schema != nil {
		pruned := pruning.PruneWithOptions(u.Object, schema, true,
			structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: mode == report})
		defaulting.PruneNonNullableNullsWithoutDefaults(u.Object, schema)
		invalid, embedded := objectmeta.CoerceWithOptions(nil, u.Object, schema, false, objectmeta.CoerceOptions{
			DropInvalidFields: mode == repair, ReturnUnknownFieldPaths: mode == report,
		})
		if invalid != nil {
			return nil, invalid
		}
		unknown = append(append(unknown, pruned...), embedded...)
	}
	if hasMeta {
		s.retireManagers(meta)
		err = objectmeta.SetObjectMeta(u.Object, meta)
	}
	return unknown, err
}

// Default implements runtime.ObjectDefaulter. An object that its defaults would make too large gets none, and cannot be written.
func (s *shape) Default(obj runtime.Object) {
	if u, ok := obj.(*unstructured.Unstructured); ok {
		s.defaultsOf(u).Apply(u.Object)
	}
}

func (s *shape) defaultsOf(u *unstructured.Unstructured) *inputlimit.Defaults {
	if kind := u.GroupVersionKind(); kind == s.kind(kind.Version) {
		return s.defaults[kind.Version]
	}
	return nil
}

// conformingDecoder applies conform to what a client sends.
type conformingDecoder struct {
	runtime.Decoder
	shape *shape
	mode  strictness
}

func (d conformingDecoder) Decode(
	data []byte, defaults *schema.GroupVersionKind, into runtime.Object,
) (runtime.Object, *schema.GroupVersionKind, error) {
	obj, kind, err := d.Decoder.Decode(data, defaults, into)
	var complaints []error
	if strict, ok := runtime.AsStrictDecodingError(err); ok && obj != nil {
		complaints = strict.Errors()
	} else if err != nil {
		return nil, kind, err
	}
	if u, ok := obj.(*unstructured.Unstructured); ok {
		unknown, err := d.shape.conform(u, d.mode)
		if err != nil {
			return nil, kind, err
		}
		for _, path := range unknown {
			complaints = append(complaints, fmt.Errorf("unknown field %q", path))
		}
	}
	if len(complaints) > 0 {
		return obj, kind, runtime.NewStrictDecodingError(complaints)
	}
	return obj, kind, nil
}

// retireManagers moves the managedFields of a version that is gone to the storage version, since the field manager
// cannot convert to it. A manager so keeps the fields that both versions have.
func (s *shape) retireManagers(meta *metav1.ObjectMeta) {
	for i := range meta.ManagedFields {
		entry := &meta.ManagedFields[i]
		if named, err := schema.ParseGroupVersion(entry.APIVersion); err == nil && !named.Empty() &&
			named.Group == s.Spec.Group && s.schemas[named.Version] == nil {
			entry.APIVersion = s.kind(s.Spec.StorageVersion()).GroupVersion().String()
		}
	}
}
