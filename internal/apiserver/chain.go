package apiserver

import (
	"net/http"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

const requestTimeout = time.Minute

func isLongRunning(_ *http.Request, info *request.RequestInfo) bool {
	return info.Verb == "watch" ||
		(!info.IsResourceRequest && (isProfilePath(info.Path) || isBackupPath(info.Path) || isBelow(info.Path, rpc.Path)))
}

// filtered wraps the router in the one filter chain. A request passes the filters from the top of the list down.
func (h *handler) filtered(router http.Handler, metrics *metrics) http.Handler {
	filtersInOrder := []func(next http.Handler) http.Handler{
		func(next http.Handler) http.Handler { return h.withFrontFilters(next, metrics) },
		h.withCluster,
		h.withAuditedCluster,
		h.withAuthentication,
		func(next http.Handler) http.Handler {
			return withAccountHome(next, h.withCluster(h.withAuditedCluster(next)))
		},
		h.withRouting,
		func(next http.Handler) http.Handler {
			return filters.WithAudit(next, h.auditSink, h.auditPolicy, isLongRunning)
		},
		h.withImpersonation,
		withoutReplay,
		h.withPayers,
		h.withQueue,
		h.withAuthorization,
		withSeat,
		h.withShares,
		h.withWatchLimit,
		h.withRightsCheck,
		withBodyCheck,
	}
	for _, filter := range slices.Backward(filtersInOrder) {
		router = filter(router)
	}
	return router
}
