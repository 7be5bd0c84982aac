package apiserver

import (
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/coppice-dev/coppice/internal/storage/object"
)

var operations = map[string]object.Operation{
	"get": object.Get, "list": object.List, "watch": object.Watch, "create": object.Put, "update": object.Put, "patch": object.Put,
}

// shortcut returns an Answer, and has the request's own scope send it, if nothing but the client needs
// the request's result, and in the form that it has. Otherwise it returns nil.
func shortcut(req *http.Request, rr *resourceRequest, scope *handlers.RequestScope) *object.Answer {
	operation := operations[rr.Verb]
	if operation == 0 || (rr.Subresource != "" && rr.Subresource != "status") ||
		audit.AuditContextFrom(req.Context()).GetEventLevel().GreaterOrEqual(auditinternal.LevelRequestResponse) {
		return nil
	}
	// The upstream handler reports a failure, when it negotiates again.
	media, info, err := negotiation.NegotiateOutputMediaType(req, scope.Serializer, scope)
	if err != nil || media.Convert != nil {
		return nil
	}
	answer := &object.Answer{Of: operation, JSON: info.MediaType == runtime.ContentTypeJSON && info.Serializer != info.PrettySerializer}
	if operation != object.Watch && answer.JSON {
		scope.Serializer = answer.Serializer(scope.Serializer)
	}
	return answer
}

// getHandler is the upstream one, but for a get of compact JSON that has no options. That one's tracing, and its
// negotiating twice more, cost more than reading the object does.
func getHandler(storage rest.Getter, scope *handlers.RequestScope) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		answer := object.TargetFrom(req.Context()).Answer
		namespace, name, err := scope.Namer.Name(req)
		if err != nil || answer == nil || !answer.JSON || req.URL.RawQuery != "" {
			handlers.GetResource(storage, scope)(w, req)
			return
		}
		obj, err := storage.Get(request.WithNamespace(req.Context(), namespace), name, &metav1.GetOptions{})
		switch stored := answer.Object(); {
		case err != nil:
			responsewriters.ErrorNegotiated(err, scope.Serializer, scope.Kind.GroupVersion(), w, req)
		case stored == nil || len(stored) > compressedAbove:
			responsewriters.WriteObjectNegotiated(scope.Serializer, scope, scope.Kind.GroupVersion(), w, req, http.StatusOK, obj, false)
		default:
			w.Header().Set("Content-Type", runtime.ContentTypeJSON)
			w.WriteHeader(http.StatusOK)
			_, _ = w.Write(stored) // it fails only if the client has left
		}
	}
}

// compressedAbove is the size beyond which the upstream writer compresses an answer.
const compressedAbove = 128 << 10

// withoutAllocator keeps a protobuf watch from holding, for all its life, a buffer for the largest object that it has sent.
func withoutAllocator(serializer runtime.NegotiatedSerializer) runtime.NegotiatedSerializer {
	return plainEncoders{serializer}
}

type plainEncoders struct{ runtime.NegotiatedSerializer }

func (s plainEncoders) EncoderForVersion(encoder runtime.Encoder, version runtime.GroupVersioner) runtime.Encoder {
	return struct{ runtime.Encoder }{s.NegotiatedSerializer.EncoderForVersion(encoder, version)}
}
