package apiserver

import (
	"net/http"
	"time"

	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	serverfilters "k8s.io/apiserver/pkg/server/filters"

	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

const requestTimeout = time.Minute

func isLongRunning(_ *http.Request, info *request.RequestInfo) bool {
	return info.Verb == "watch" ||
		(!info.IsResourceRequest && (isProfilePath(info.Path) || isBackupPath(info.Path) || isBelow(info.Path, rpc.Path)))
}

// filtered wraps the router in the filters. The last one here sees a request first.
func (h *handler) filtered(next http.Handler, metrics *metrics) http.Handler {
	next = withBodyCheck(next)
	next = h.withRightsCheck(next)
	next = h.withWatchLimit(next)
	next = h.withShares(next)
	next = h.withQueue(next)
	next = h.withPayers(next)
	next = withoutReplay(next)
	next = h.withImpersonation(next)
	next = filters.WithAudit(next, h.AuditSink, h.AuditPolicy, isLongRunning)
	next = h.withRouting(next)
	next = withAccountHome(next, h.withCluster(h.withAuditedCluster(next)))
	next = h.withAuthentication(next)
	next = h.withAuditedCluster(next)
	next = h.withCluster(next)
	return h.entrance(next, metrics)
}

// entrance is the filters that come before those, and that a proxy has too. metrics may be nil.
func (h *handler) entrance(next http.Handler, metrics *metrics) http.Handler {
	next = withGrownStack(filters.WithWarningRecorder(next))
	next = serverfilters.WithTimeoutForNonLongRunningRequests(next, isLongRunning)
	next = filters.WithRequestDeadline(next, h.AuditSink, h.AuditPolicy, isLongRunning, codecs, requestTimeout)
	next = filters.WithCacheControl(next)
	if metrics != nil {
		next = metrics.count(next)
	}
	next = filters.WithRequestInfo(next, infoResolver{})
	next = h.withAddress(next)
	next = filters.WithRequestReceivedTimestamp(next)
	next = serverfilters.WithPanicRecovery(next, infoResolver{})
	return withGrownStack(withStallCut(filters.WithAuditInit(next)))
}
