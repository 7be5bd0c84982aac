package apiserver

import (
	"cmp"
	"net/http"
	"sync/atomic"

	"k8s.io/apiserver/pkg/endpoints/responsewriter"

	"github.com/coppice-dev/coppice/internal/base/accounting"
)

// withoutReplay takes Retry-After from the answer to a request that has changed something,
// whatever has failed after that. client-go sends any request again that gets the header.
func withoutReplay(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method != http.MethodGet && req.Method != http.MethodHead {
			own := accounting.From(req.Context())
			own.Written = cmp.Or(own.Written, &atomic.Bool{})
			w, req = responsewriter.WrapForHTTP1Or2(&finalWriter{w, own.Written}), setContext(accounting.With(req.Context(), own), req)
		}
		next.ServeHTTP(w, req)
	})
}

type finalWriter struct {
	http.ResponseWriter
	written *atomic.Bool
}

func (w *finalWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *finalWriter) WriteHeader(code int) {
	if w.written.Load() {
		w.Header().Del("Retry-After")
	}
	w.ResponseWriter.WriteHeader(code)
}
