package apiserver

import (
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"

	"github.com/coppice-dev/coppice/internal/storage/object"
)

var operations = map[string]object.Operation{
	"get": object.Get, "list": object.List, "watch": object.Watch, "create": object.Put, "update": object.Put, "patch": object.Put,
}

// shortcut returns an Answer, and the scope that sends it, if nothing but the client needs
// the request's result, and in the form that it has. Otherwise it returns nil and the same scope.
func shortcut(req *http.Request, rr *resourceRequest, scope *handlers.RequestScope) (*object.Answer, *handlers.RequestScope) {
	operation := operations[rr.Verb]
	if operation == 0 || (rr.Subresource != "" && rr.Subresource != "status") ||
		audit.AuditContextFrom(req.Context()).GetEventLevel().GreaterOrEqual(auditinternal.LevelRequestResponse) {
		return nil, scope
	}
	// The upstream handler reports a failure, when it negotiates again.
	media, info, err := negotiation.NegotiateOutputMediaType(req, scope.Serializer, scope)
	if err != nil || media.Convert != nil {
		return nil, scope
	}
	answer := &object.Answer{Of: operation, JSON: info.MediaType == runtime.ContentTypeJSON && info.Serializer != info.PrettySerializer}
	if operation == object.Watch || !answer.JSON {
		return answer, scope
	}
	sending := *scope
	sending.Serializer = answer.Serializer(scope.Serializer)
	return answer, &sending
}

// withoutAllocator keeps a protobuf watch from holding, for all its life, a buffer for the largest object that it has sent.
func withoutAllocator(scope *handlers.RequestScope) *handlers.RequestScope {
	watching := *scope
	watching.Serializer = plainEncoders{scope.Serializer}
	return &watching
}

type plainEncoders struct{ runtime.NegotiatedSerializer }

func (s plainEncoders) EncoderForVersion(encoder runtime.Encoder, version runtime.GroupVersioner) runtime.Encoder {
	return struct{ runtime.Encoder }{s.NegotiatedSerializer.EncoderForVersion(encoder, version)}
}
