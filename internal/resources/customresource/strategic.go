package customresource

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"
	kubernetes "k8s.io/client-go/kubernetes/scheme"

	"github.com/coppice-dev/coppice/internal/resources/descriptor"
)

// allowStrategicMerge has an endpoint of one of Kubernetes' own kinds take strategic merge patches, whose merge keys are
// in the kind's Go type. OpenAPI does not say so: kubectl would then look for the keys in the tenant's schema.
func (s *shape) allowStrategicMerge(endpoint *descriptor.Endpoint, kind schema.GroupVersionKind) {
	empty, err := kubernetes.Scheme.New(endpoint.Scope.Kind)
	storage, patches := endpoint.Storage.(rest.Patcher)
	if err != nil || !patches || !kubernetes.Scheme.Recognizes(kind) {
		return
	}
	endpoint.Strategic = func(req *http.Request, scope *handlers.RequestScope) (rest.Patcher, *handlers.RequestScope) {
		own := *scope
		if scope.Subresource == "scale" {
			own.Creater = scaleScheme
		}
		own.UnsafeConvertor = mergeConvertor{
			ObjectConvertor: scope.UnsafeConvertor, shape: s, kind: scope.Kind, empty: empty,
			ctx: req.Context(), validation: req.URL.Query().Get("fieldValidation"),
		}
		return mergeStorage{storage, empty}, &own
	}
}

// mergeStorage gives the upstream handler the Go type to read the merge keys from.
type mergeStorage struct {
	rest.Patcher
	empty runtime.Object
}

func (m mergeStorage) New() runtime.Object { return m.empty.DeepCopyObject() }

func (m mergeStorage) Update(ctx context.Context, name string, info rest.UpdatedObjectInfo, validateCreate rest.ValidateObjectFunc,
	validateUpdate rest.ValidateObjectUpdateFunc, mayCreate bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	return m.Patcher.Update(ctx, name, blamingPatch{info}, validateCreate, validateUpdate, mayCreate, options)
}

// blamingPatch answers 400, where the library would 500, to a patch that does not fit the Go type.
type blamingPatch struct{ rest.UpdatedObjectInfo }

func (b blamingPatch) UpdatedObject(ctx context.Context, old runtime.Object) (runtime.Object, error) {
	next, err := b.UpdatedObjectInfo.UpdatedObject(ctx, old)
	if status := apierrors.APIStatus(nil); err != nil && !errors.As(err, &status) && ctx.Err() == nil {
		err = apierrors.NewBadRequest("cannot apply the strategic merge patch: " + err.Error())
	}
	return next, err
}

// mergeConvertor is the upstream handler's only call that sees the object before the merge and after it, and that can fail.
// So it does what the decoder does for other patches.
type mergeConvertor struct {
	runtime.ObjectConvertor
	shape      *shape
	kind       schema.GroupVersionKind
	empty      runtime.Object
	ctx        context.Context
	validation string
}

func (m mergeConvertor) ConvertToVersion(obj runtime.Object, version runtime.GroupVersioner) (runtime.Object, error) {
	u, isCustom := obj.(*unstructured.Unstructured)
	if !isCustom {
		return obj, nil
	}
	u = u.DeepCopy() // the merge changes its input
	if err := m.conform(u); err != nil {
		return nil, apierrors.NewInvalid(m.kind.GroupKind(), u.GetName(), field.ErrorList{
			field.Invalid(field.NewPath("patch"), field.OmitValueType{}, err.Error()),
		})
	}
	return m.ObjectConvertor.ConvertToVersion(u, version)
}

func (m mergeConvertor) conform(u *unstructured.Unstructured) error {
	if u.GroupVersionKind() != m.kind {
		return errors.New("may not change apiVersion or kind")
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, m.empty.DeepCopyObject()); err != nil {
		return fmt.Errorf("a strategic merge needs an object that fits Kubernetes' own %s: %w", m.kind.Kind, err)
	}
	unknown, err := m.shape.conform(u, report)
	if err != nil {
		return err
	}
	var complaints []error
	for _, path := range unknown {
		switch complaint := fmt.Errorf("unknown field %q", path); m.validation {
		case metav1.FieldValidationIgnore:
		case metav1.FieldValidationStrict:
			complaints = append(complaints, complaint)
		default:
			warning.AddWarning(m.ctx, "", complaint.Error())
		}
	}
	if len(complaints) > 0 {
		return runtime.NewStrictDecodingError(complaints)
	}
	return nil
}
