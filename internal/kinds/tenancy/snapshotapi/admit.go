package snapshotapi

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"

	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// write is one object on its way in. It meets all that it would in a create or an update, and then in an update of its status.
type write struct {
	*batch
	endpoint *descriptor.Endpoint
	object   runtime.Object
	meta     metav1.Object
}

// admit leaves the object as it is to be stored. old may be nil.
func (w *write) admit(old *object.Stored) error {
	uid, generation := w.meta.GetUID(), w.meta.GetGeneration()
	var status any
	custom, _ := w.object.(*unstructured.Unstructured)
	if custom != nil {
		status = custom.Object["status"]
	}
	err := w.admitMain(old)
	if err == nil && status != nil && w.isUsers() {
		err = w.admitStatus(custom, status)
	}
	// One that exists already takes the UID too, so that its dependents keep their owner. But a cluster is tied to its Workspace by theirs.
	if old == nil || (!w.Finish && w.entry.Resource != w.deps.Workspaces.Resource) {
		w.meta.SetUID(uid)
	}
	if w.isUsers() {
		w.meta.SetGeneration(max(generation, 1)) // which the status may refer to
	}
	w.meta.SetResourceVersion("")
	return err
}

func (w *write) admitMain(old *object.Stored) error {
	store := w.endpoint.Store
	if old == nil {
		strategy := store.CreateStrategy
		if w.entry.Owner.CRD {
			strategy = withoutSchema{strategy}
		}
		rest.FillObjectMetaSystemFields(w.meta)
		return w.pass("create", "", nil, func(ctx context.Context) error { return rest.BeforeCreate(strategy, ctx, w.object) })
	}
	present, err := storageOf(w.endpoint).Decode(old)
	if err != nil {
		return err
	}
	if !w.reconcile(present) {
		w.object, w.meta = present, present.(metav1.Object)
		return nil
	}
	meta := present.(metav1.Object)
	w.meta.SetUID(meta.GetUID())
	w.meta.SetResourceVersion(meta.GetResourceVersion())
	w.meta.SetLabels(w.withServers(w.meta.GetLabels(), meta.GetLabels()))
	w.meta.SetAnnotations(w.withServers(w.meta.GetAnnotations(), meta.GetAnnotations()))
	for _, finalizer := range meta.GetFinalizers() {
		object.AddFinalizer(w.meta, finalizer)
	}
	return w.pass("update", "", present, func(ctx context.Context) error {
		return rest.BeforeUpdate(store.UpdateStrategy, ctx, w.object, present)
	})
}

// admitStatus leaves out a status that its user could not write. Its controller writes another.
func (w *write) admitStatus(custom *unstructured.Unstructured, status any) error {
	endpoint, err := endpointOf(w.call.Reader, w.entry, w.endpoint.Scope.Kind.Version, "status")
	if err != nil || endpoint == nil {
		return err
	}
	w.meta.SetResourceVersion("1") // an update must have one
	without := &unstructured.Unstructured{Object: custom.Object}
	custom.Object = runtime.DeepCopyJSON(custom.Object)
	custom.Object["status"] = status
	err = w.pass("update", "status", without, func(ctx context.Context) error {
		if w.entry.Owner.CRD {
			return nil
		}
		return rest.BeforeUpdate(endpoint.Store.UpdateStrategy, ctx, custom, without)
	})
	if refused := apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err); refused {
		w.warnings.Insert(fmt.Sprintf("the status of some %s has been left out, since their provider does not let you write it",
			w.entry.GroupResource()))
		custom.Object, err = without.Object, nil
	}
	return err
}

// pass authorizes, mutates, prepares and validates. old is nil for a create.
func (w *write) pass(verb, subresource string, old runtime.Object, prepare func(context.Context) error) error {
	scope, namespace, name := w.endpoint.Scope, w.meta.GetNamespace(), w.meta.GetName()
	asked := [3]string{verb, subresource, namespace}
	if _, known := w.rights[asked]; !known {
		w.rights[asked] = w.require(w.call, w.entry, authorizer.AttributesRecord{
			Verb: verb, APIVersion: scope.Kind.Version, Subresource: subresource, Namespace: namespace,
		})
	}
	if err := w.rights[asked]; err != nil {
		return err
	}
	target := &object.Target{Resource: w.entry.Resource, Cluster: w.call.Cluster, Subresource: subresource}
	// The warnings of thousands of objects would not fit in a header.
	ctx := warning.WithWarningRecorder(object.WithTarget(request.WithNamespace(w.call.Context(), namespace), target), unheard{})
	operation, options := admission.Update, runtime.Object(&metav1.UpdateOptions{})
	if old == nil {
		operation, options = admission.Create, &metav1.CreateOptions{}
	}
	if scope.Resource.GroupResource() == corev1.Resource("namespaces") {
		namespace = name
	}
	attributes := admission.NewAttributesRecord(w.object, old, scope.Kind, namespace, name, scope.Resource, subresource,
		operation, options, false, w.call.User)
	chain := w.deps.Admission.For(admissionchain.Route{Target: target, Entry: w.entry})
	if err := chain.(admission.MutationInterface).Admit(ctx, attributes, scope); err != nil {
		return err
	}
	if w.meta.GetName() != name {
		return apierrors.NewBadRequest(fmt.Sprintf("admission has changed the name of %q", name))
	}
	if err := prepare(ctx); err != nil {
		return err
	}
	return chain.(admission.ValidationInterface).Validate(ctx, attributes, scope)
}

type unheard struct{}

func (unheard) AddWarning(_, _ string) {}

// withoutSchema takes an object that was written before its workspace's own CRD became stricter, as its admin could again.
type withoutSchema struct{ rest.RESTCreateStrategy }

func (s withoutSchema) Validate(_ context.Context, obj runtime.Object) field.ErrorList {
	return apivalidation.ValidateObjectMetaAccessor(obj.(metav1.Object), s.NamespaceScoped(), apivalidation.NameIsDNSSubdomain,
		field.NewPath("metadata"))
}

func (withoutSchema) WarningsOnCreate(context.Context, runtime.Object) []string { return nil }
