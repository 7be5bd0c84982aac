package apiserver

import (
	"net/http"
	"strings"

	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/authz"
)

// withAuditedCluster has each audit event say which workspace its request was for.
func (h *handler) withAuditedCluster(next http.Handler) http.Handler {
	if h.AuditSink == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		id, path := logicalcluster.From(ctx), addressOf(ctx).path
		info, err := h.Clusters.Get(h.DB.Read(ctx), id)
		if err != nil {
			fail(w, req, err)
			return
		}
		if info != nil {
			path = info.Path
		}
		if id != "" && id != logicalcluster.Unknown {
			audit.AddAuditAnnotations(ctx, core.ClusterAnnotation, string(id), "tenancy.kcp.io/workspace", string(id))
		}
		if path != "" {
			audit.AddAuditAnnotation(ctx, core.PathAnnotation, string(path))
		}
		next.ServeHTTP(w, req)
	})
}

// plainPolicy has a rule on widgets hold for "widgets:<identity>" too.
type plainPolicy struct{ audit.PolicyRuleEvaluator }

func (p plainPolicy) EvaluatePolicyRule(request authorizer.Attributes) audit.RequestAuditConfig {
	return p.PolicyRuleEvaluator.EvaluatePolicyRule(authz.WithoutIdentity(request))
}

// plainSink does the same for whoever searches the log. The event's URI keeps the identity.
type plainSink struct{ audit.Sink }

func (s plainSink) ProcessEvents(events ...*auditinternal.Event) bool {
	for _, event := range events {
		if ref := event.ObjectRef; ref != nil {
			ref.Resource, _, _ = strings.Cut(ref.Resource, ":")
		}
	}
	return s.Sink.ProcessEvents(events...)
}
