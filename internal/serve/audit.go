package serve

import (
	"net/http"

	"k8s.io/apiserver/pkg/audit"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/logical"
)

// withAuditedCluster has each audit event say which workspace its request was for.
func (h *handler) withAuditedCluster(next http.Handler) http.Handler {
	if h.AuditSink == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		id, path := logical.From(ctx), addressOf(ctx).path
		info, err := h.Clusters.Get(h.DB.Read(ctx), id)
		if err != nil {
			fail(w, req, err)
			return
		}
		if info != nil {
			path = info.Path
		}
		if id != "" && id != logical.Unknown {
			audit.AddAuditAnnotations(ctx, core.ClusterAnnotation, string(id), "tenancy.kcp.io/workspace", string(id))
		}
		if path != "" {
			audit.AddAuditAnnotation(ctx, core.PathAnnotation, string(path))
		}
		next.ServeHTTP(w, req)
	})
}
