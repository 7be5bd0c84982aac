package schemaview

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"

	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// schemas serves the schemas of the request's workspace. The stored kind makes its empty objects, and its tables.
type schemas struct {
	descriptor.Storage
	rest.Lister
	deps Deps
}

var (
	_ rest.Getter  = (*schemas)(nil)
	_ rest.Watcher = (*schemas)(nil)
)

func (s *schemas) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	bound, err := s.boundAt(ctx, 0)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(bound.All, func(one apiexport.BoundSchema) bool { return one.Name == name })
	if i < 0 {
		return nil, apierrors.NewNotFound(s.deps.Exports.Schemas.Resource.GroupResource(), name)
	}
	loaded, _, err := s.load(ctx, bound.All[i], bound.Revision)
	return loaded, err
}

// List ignores a limit, as a server may.
func (s *schemas) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	revision, err := revisionOf(options)
	if err != nil {
		return nil, err
	}
	if options.ResourceVersionMatch != metav1.ResourceVersionMatchExact {
		revision = 0
	}
	bound, err := s.boundAt(ctx, revision)
	if err != nil {
		return nil, err
	}
	list, held := s.NewList().(*unstructured.UnstructuredList), 0
	list.SetResourceVersion(strconv.FormatInt(bound.Revision, 10))
	for _, one := range bound.All {
		if !selects(options, one) {
			continue
		}
		loaded, bytes, err := s.load(ctx, one, bound.Revision)
		if err != nil {
			return nil, err
		}
		const decodedAndEncoded = 10
		held += decodedAndEncoded * bytes
		if held > mostHeld {
			return nil, apierrors.NewRequestEntityTooLargeError("the schemas are too large for one list: get them by name, or watch them")
		}
		if err := accounting.From(ctx).Memory.Hold(ctx, int64(held)); err != nil {
			return nil, object.APIError(err)
		}
		list.Items = append(list.Items, *loaded)
	}
	return list, nil
}

// mostHeld bounds the memory of one list, since a workspace can bind more schemas than it could store.
const mostHeld = 320 << 20

// selects goes by the name alone, since the schemas have no labels.
func selects(options *internalversion.ListOptions, one apiexport.BoundSchema) bool {
	return (options.LabelSelector == nil || options.LabelSelector.Matches(labels.Set{})) &&
		(options.FieldSelector == nil || options.FieldSelector.Matches(fields.Set{"metadata.name": one.Name}))
}

func revisionOf(options *internalversion.ListOptions) (int64, error) {
	revision, err := strconv.ParseUint(cmp.Or(options.ResourceVersion, "0"), 10, 63)
	if err != nil {
		return 0, apierrors.NewBadRequest(fmt.Sprintf("invalid resource version: %.100q", options.ResourceVersion))
	}
	return int64(revision), nil
}

func (s *schemas) boundAt(ctx context.Context, revision int64) (*apiexport.BoundSchemas, error) {
	bound, err := s.deps.Exports.BoundSchemasAt(s.deps.DB.Read(ctx), logicalcluster.From(ctx), revision)
	return bound, s.explain(err, revision)
}

func (s *schemas) load(ctx context.Context, one apiexport.BoundSchema, revision int64) (*unstructured.Unstructured, int, error) {
	typed, bytes, err := one.Load(s.deps.DB.Read(ctx), revision)
	if err != nil {
		return nil, 0, s.explain(err, revision)
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	return &unstructured.Unstructured{Object: content}, bytes, err
}

// explain returns the answer to a failed read at a revision. Nil stays nil.
func (s *schemas) explain(err error, revision int64) error {
	switch {
	case errors.Is(err, kv.ErrCompacted):
		return apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d", revision))
	case errors.Is(err, kv.ErrFutureRevision):
		return storage.NewTooLargeResourceVersionError(uint64(revision), uint64(s.deps.DB.Revision()), 1)
	}
	return object.APIError(err)
}
