package directwrite

import (
	"context"
	"errors"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/coppice-dev/coppice/internal/base/jsontree"
)

// Apply is Kubernetes' PatchResource, for a request that has an apply patch.
func (h Handler) Apply(storage rest.Patcher) http.HandlerFunc {
	upstream := handlers.PatchResource(storage, h.Scope, h.Admission, []string{string(types.ApplyYAMLPatchType)})
	return h.serve(upstream, func(ctx context.Context, w *write) outcome { return w.apply(ctx, storage) })
}

var errPassOn = errors.New("the apply is one for Kubernetes' handler")

func (w *write) apply(ctx context.Context, storage rest.Patcher) outcome {
	given := &metav1.PatchOptions{}
	if !w.readOptions(given) || len(validation.ValidatePatchOptions(given, types.ApplyYAMLPatchType)) > 0 {
		return outcome{}
	}
	text, err := yaml.ToJSON(w.body)
	if err != nil {
		return outcome{}
	}
	audit.LogRequestPatch(ctx, text)
	options := &metav1.UpdateOptions{DryRun: given.DryRun, FieldManager: given.FieldManager, FieldValidation: given.FieldValidation}
	options.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("UpdateOptions"))
	chain, passOn := admission.WithAudit(w.Admission), false

	change := func(ctx context.Context, _, live runtime.Object) (runtime.Object, error) {
		obj, err := w.merge(live, given)
		passOn = errors.Is(err, errPassOn)
		if err != nil {
			return nil, err
		}
		return obj, w.mutate(ctx, chain, w.attributes(w.info.Name, obj, live, options, given.DryRun))
	}
	validate := func(ctx context.Context, obj, live runtime.Object) error {
		attributes := w.attributes(w.info.Name, obj, live, options, given.DryRun)
		return rest.AdmissionToValidateObjectUpdateFunc(chain, attributes, w.Scope)(ctx, obj, live)
	}
	// A missing object must reach change, which passes the request on.
	const mayCreate = true
	refuseCreate := func(context.Context, runtime.Object) error { return errPassOn }
	updated, _, err := storage.Update(ctx, w.info.Name, rest.DefaultUpdatedObjectInfo(nil, change),
		refuseCreate, validate, mayCreate, options)
	if passOn {
		return outcome{}
	}
	return outcome{updated, http.StatusOK, err}
}

// merge returns errPassOn for an apply that would create an object, that names another, or whose text has a fault.
func (w *write) merge(live runtime.Object, options *metav1.PatchOptions) (runtime.Object, error) {
	if live.(metav1.Object).GetUID() == "" {
		return nil, errPassOn
	}
	patch := jsontree.DecodeAsYAML(w.body)
	if patch == nil && yaml.UnmarshalStrict(w.body, &patch) != nil {
		return nil, errPassOn
	}
	obj, err := w.Owners.Apply(live, &unstructured.Unstructured{Object: patch},
		options.FieldManager, options.Force != nil && *options.Force)
	if err != nil {
		return nil, err
	}
	metadata := obj.(metav1.Object)
	if metadata.GetName() != w.info.Name ||
		metadata.GetNamespace() != rest.ExpectedNamespaceForResource(w.info.Namespace, w.Scope.Resource) {
		return nil, errPassOn
	}
	return obj, nil
}
