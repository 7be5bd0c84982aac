package apiserver

import (
	"bytes"
	"io"
	"net/http"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"

	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// A request does not notice that its workspace moves. A write waits while the workspace is frozen. An answer that the
// switch may have spoilt is held back, and the request goes to the new shard instead.

// keptBody is the largest body that is kept for that. A larger write that meets the switch is told to try again.
const keptBody = 64 << 10

// serveOwn serves a request for a workspace that was this shard's when the request came. It reports false if that has left since.
func (h *handler) serveOwn(next http.Handler, w http.ResponseWriter, req *http.Request) (served bool, _ error) {
	ctx := req.Context()
	id, reads := logicalcluster.From(ctx), req.Method == http.MethodGet || req.Method == http.MethodHead
	if h.Peers.Alone() || id == logicalcluster.Root || !logicalcluster.ValidName(string(id)) {
		next.ServeHTTP(w, req)
		return true, nil
	}
	if !reads {
		if _, err := h.Placement.Settled(ctx, id); err != nil || !h.Placement.Owns(id) {
			return false, err
		}
	}
	if req.ContentLength < 0 || req.ContentLength > keptBody {
		next.ServeHTTP(w, req)
		return true, nil
	}
	own := accounting.From(ctx)
	own.Written = &atomic.Bool{}
	attempt := req.Clone(accounting.With(ctx, own))
	if req.ContentLength > 0 {
		body := make([]byte, req.ContentLength)
		if _, err := io.ReadFull(req.Body, body); err != nil {
			return false, apierrors.NewBadRequest("cannot read the request's body: " + err.Error())
		}
		req.Body, attempt.Body = io.NopCloser(bytes.NewReader(body)), io.NopCloser(bytes.NewReader(body))
	}
	held := &holdingWriter{ResponseWriter: w, spoilt: func(code int) bool {
		if reads {
			return !h.Placement.Owns(id)
		}
		return code >= http.StatusBadRequest && !own.Written.Load() && (h.Placement.Relocation(id).State != "" || !h.Placement.Owns(id))
	}}
	next.ServeHTTP(responsewriter.WrapForHTTP1Or2(held), attempt)
	if !held.dropped {
		return true, nil
	}
	for _, name := range []string{"Content-Type", "Content-Encoding", "Content-Length", "Retry-After", "Warning"} {
		w.Header().Del(name)
	}
	if _, err := h.Placement.Settled(ctx, id); err != nil || h.Placement.Owns(id) {
		return false, &kv.MovingError{Cluster: string(id)} // or the move has been given up, and the client tries again here
	}
	return false, nil
}

// holdingWriter drops a whole answer if it is spoilt by the time that it starts.
type holdingWriter struct {
	http.ResponseWriter
	spoilt           func(code int) bool
	started, dropped bool
}

func (w *holdingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *holdingWriter) start(code int) (passes bool) {
	if !w.started {
		w.started, w.dropped = true, w.spoilt(code)
	}
	return !w.dropped
}

func (w *holdingWriter) WriteHeader(code int) {
	if w.start(code) {
		w.ResponseWriter.WriteHeader(code)
	}
}

func (w *holdingWriter) Write(content []byte) (int, error) {
	if !w.start(http.StatusOK) {
		return len(content), nil
	}
	return w.ResponseWriter.Write(content)
}

func (w *holdingWriter) Flush() {
	if w.start(http.StatusOK) {
		w.ResponseWriter.(http.Flusher).Flush()
	}
}
