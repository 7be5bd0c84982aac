package directwrite

import (
	"context"
	"net/http"
	"strings"
	"unicode/utf8"

	jsonv2 "github.com/go-json-experiment/json"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/registry/rest"
)

// Create is Kubernetes' CreateResource.
func (h Handler) Create(storage rest.Creater) http.HandlerFunc {
	return h.serve(handlers.CreateResource(storage, h.Scope, h.Admission), func(ctx context.Context, w *write) outcome {
		return w.create(ctx, storage)
	})
}

func (w *write) create(ctx context.Context, storage rest.Creater) outcome {
	scope, options := w.Scope, &metav1.CreateOptions{}
	// Admission is told that a Namespace is in itself.
	isNamespace := scope.Resource.Group == "" && scope.Resource.Resource == "namespaces"
	if isNamespace || w.info.Name != "" || !w.readOptions(options) || len(validation.ValidateCreateOptions(options)) > 0 {
		return outcome{}
	}
	options.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("CreateOptions"))
	manager := options.FieldManager
	if manager == "" {
		manager, _, _ = strings.Cut(w.req.UserAgent(), "/")
	}
	obj := w.decode(storage.New())
	if obj == nil || !utf8.ValidString(manager) || len(validation.ValidateFieldManager(manager, nil)) > 0 {
		return outcome{}
	}
	metadata := obj.(metav1.Object)
	if _, repeated := distinctOwners(metadata); repeated != nil {
		return outcome{}
	}

	w.audit(ctx, obj)
	rest.WipeObjectMetaSystemFields(metadata)
	err := rest.EnsureObjectNamespaceMatchesRequestNamespace(rest.ExpectedNamespaceForResource(w.info.Namespace, scope.Resource), metadata)
	if err == nil {
		obj, err = w.Owners.Create(obj, manager)
	}
	if err != nil {
		return outcome{err: err}
	}
	chain, attributes := admission.WithAudit(w.Admission), w.attributes(metadata.GetName(), obj, nil, options, options.DryRun)
	if err := w.mutate(ctx, chain, attributes); err != nil {
		return outcome{err: err}
	}
	created, err := storage.Create(ctx, obj, rest.AdmissionToValidateObjectFunc(chain, attributes, scope), options)
	return outcome{created, http.StatusCreated, err}
}

// decode returns nil unless the body is an object of the scope's kind about which the strictest decoder has nothing to say.
func (w *write) decode(into runtime.Object) runtime.Object {
	media, err := negotiation.NegotiateInputSerializer(w.req, false, w.Scope.Serializer)
	if err != nil {
		return nil
	}
	if _, custom := into.(runtime.Unstructured); !custom && media.MediaType == runtime.ContentTypeJSON {
		// Go's JSON v2 needs one pass, and is stricter than Kubernetes' decoder in all ways.
		typed := into.DeepCopyObject()
		err := jsonv2.Unmarshal(w.body, typed, jsonv2.RejectUnknownMembers(true))
		if err == nil && typed.GetObjectKind().GroupVersionKind() == w.Scope.Kind {
			w.Scope.Defaulter.Default(typed)
			return typed
		}
	}
	obj, kind, err := w.Scope.Serializer.DecoderToVersion(media.StrictSerializer, w.Scope.HubGroupVersion).Decode(w.body,
		new(w.Scope.Kind), into)
	if err != nil || *kind != w.Scope.Kind {
		return nil
	}
	return obj
}
