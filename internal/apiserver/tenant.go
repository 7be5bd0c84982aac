package apiserver

import (
	"context"
	"net/http"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"

	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/memory"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
)

// payers are the tenants whose shares of the server a request uses.
type payers struct {
	// caller pays until the request has been authorized, so someone without access can use nothing of the workspace's.
	caller logicalcluster.ID
	// request pays from then on.
	request logicalcluster.ID
}

// withPayers comes before the queue and authorization.
func (h *handler) withPayers(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		who, _ := request.UserFrom(ctx)
		found := payers{caller: h.tenantOf(ctx, who)}
		own := accounting.From(ctx)
		own.Tenant = string(found.caller)
		ctx = accounting.With(ctx, own)
		info, err := h.Clusters.Get(h.DB.Read(ctx), logicalcluster.From(ctx))
		if err != nil {
			fail(w, req, err)
			return
		}
		// Anyone can make any number of virtual workspaces, so those have no shares of their own, but for an admin's controllers.
		switch service, admin := addressOf(ctx).service, userinfo.In(who, userinfo.Masters, userinfo.Admins); {
		case service != "" && admin:
			found.request = logicalcluster.ID(service)
		case service != "" || info == nil:
			found.request = found.caller
		default:
			found.request = info.Tenant
		}
		stateOf(ctx).payers = found
		next.ServeHTTP(w, setContext(ctx, req))
	})
}

// tenantOf returns who answers for a caller: the tenant of the workspace that has made up its name, or else its home, which need not exist.
func (h *handler) tenantOf(ctx context.Context, who user.Info) logicalcluster.ID {
	if origin := userinfo.Origin(who); origin != "" {
		return h.Clusters.TenantOf(h.DB.Read(ctx), origin)
	}
	return logicalcluster.HomeID(who.GetName())
}

// withShares follows authorization. It has the request's tenant answer for the cache and the memory that it takes.
func (h *handler) withShares(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		if isMembersCall(ctx) {
			next.ServeHTTP(w, req)
			return
		}
		own := accounting.From(ctx)
		own.Tenant = string(stateOf(ctx).payers.request)
		if addressOf(ctx).path != "" {
			h.Traffic.Charge(own.Tenant)
		}
		own.Memory = h.Memory.Claim(own.Tenant, own.Ticket)
		defer own.Memory.Close()
		// Through a virtual workspace a caller may act as an admin who created the workspace.
		who, _ := request.UserFrom(ctx)
		own.Reserve = userinfo.In(who, userinfo.Masters, userinfo.Admins) && (scopeOf(ctx) == nil || scopeOf(ctx).As == nil)
		ctx = accounting.With(ctx, own)
		if info, _ := request.RequestInfoFrom(ctx); info.Verb == "watch" {
			sending := own.Memory.Spare()
			defer sending.Close()
			w = responsewriter.WrapForHTTP1Or2(&claimingWriter{w, sending})
		}
		next.ServeHTTP(w, setContext(ctx, req))
	})
}

// claimingWriter answers for an event, decoded and encoded, until its client has taken it.
type claimingWriter struct {
	http.ResponseWriter
	claim *memory.Claim
}

func (w *claimingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
func (w *claimingWriter) Flush()                      { w.ResponseWriter.(http.Flusher).Flush() }

func (w *claimingWriter) Write(content []byte) (int, error) {
	w.claim.Keep(3 * int64(len(content)))
	defer w.claim.Keep(0)
	return w.ResponseWriter.Write(content)
}
