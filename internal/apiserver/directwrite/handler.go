package directwrite

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/coppice-dev/coppice/internal/resources/fieldowners"
)

const (
	// maxBodyBytes bounds what a request that is passed on has cost until then.
	maxBodyBytes = 256 << 10
	// timeout is the one that Kubernetes' handlers give a write.
	timeout = 34 * time.Second
)

// Handler is for the writes of one request to a resource that stores its objects.
type Handler struct {
	Scope     *handlers.RequestScope
	Admission admission.Interface
	// Owners is nil for an endpoint whose requests are all passed on.
	Owners *fieldowners.Manager
}

// write is one request, with its body read.
type write struct {
	Handler
	req  *http.Request
	info *request.RequestInfo
	body []byte
}

// outcome is an object with its status code, or an error. The zero outcome passes the request on.
type outcome struct {
	object runtime.Object
	code   int
	err    error
}

func (h Handler) serve(upstream http.HandlerFunc, run func(context.Context, *write) outcome) http.HandlerFunc {
	if h.Owners == nil {
		return upstream
	}
	return func(w http.ResponseWriter, req *http.Request) {
		media, _, err := negotiation.NegotiateOutputMediaType(req, h.Scope.Serializer, h.Scope)
		if err != nil || media.Convert != nil || req.ContentLength <= 0 || req.ContentLength > maxBodyBytes {
			upstream(w, req)
			return
		}
		info, _ := request.RequestInfoFrom(req.Context())
		ctx, cancel := context.WithTimeout(request.WithNamespace(req.Context(), info.Namespace), timeout)
		defer cancel()
		body := make([]byte, req.ContentLength)
		var result outcome
		_, result.err = io.ReadFull(req.Body, body)
		if result.err == nil {
			result = run(ctx, &write{Handler: h, req: req, info: info, body: body})
		}
		version := h.Scope.Kind.GroupVersion()
		switch {
		case result.err != nil && ctx.Err() != nil:
			late := apierrors.NewTimeoutError("request did not complete within requested timeout - "+ctx.Err().Error(), 0)
			responsewriters.ErrorNegotiated(late, h.Scope.Serializer, version, w, req)
		case result.err != nil:
			responsewriters.ErrorNegotiated(result.err, h.Scope.Serializer, version, w, req)
		case result.object != nil:
			responsewriters.WriteObjectNegotiated(h.Scope.Serializer, h.Scope, version, w, req, result.code, result.object, false)
		default:
			req.Body = io.NopCloser(bytes.NewReader(body))
			upstream(w, req)
		}
	}
}

// readOptions fills empty options from the query, and reports whether that could be done.
func (w *write) readOptions(options runtime.Object) bool {
	return w.req.URL.RawQuery == "" ||
		metascheme.ParameterCodec.DecodeParameters(w.req.URL.Query(), w.Scope.MetaGroupVersion, options) == nil
}
