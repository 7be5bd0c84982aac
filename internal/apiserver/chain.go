package apiserver

import (
	"net/http"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	serverfilters "k8s.io/apiserver/pkg/server/filters"

	snapshotv1alpha1 "github.com/coppice-dev/coppice/apis/snapshot/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/policy/recheck"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

const requestTimeout = time.Minute

func isLongRunning(_ *http.Request, info *request.RequestInfo) bool {
	return info.Verb == "watch" || isStream(info) || (!info.IsResourceRequest && info.Path == snapshotv1alpha1.Path) ||
		(!info.IsResourceRequest && (isProfilePath(info.Path) || isBackupPath(info.Path) || isBelow(info.Path, rpc.Path)))
}

// front is the first part of the filter chain that a shard and a proxy share, up to authentication. It needs no store.
type front struct {
	services      map[string]VirtualService
	peers         *rpc.Peers
	authenticator authenticator.Request
	reloads       func() int64
	// auditSink and auditPolicy are nil if nothing is audited.
	auditSink   audit.Sink
	auditPolicy audit.PolicyRuleEvaluator
	expiries    func() []pki.Expiry
	draining    <-chan struct{}

	rechecks recheck.Checker
}

type filter = func(next http.Handler) http.Handler

// chain has a request pass the filters from the first to the last, and then reach handler.
func chain(handler http.Handler, filters ...filter) http.Handler {
	for _, wrap := range slices.Backward(filters) {
		handler = wrap(handler)
	}
	return handler
}

// firstFilters come before all others, in a proxy too. count is the one that keeps the metrics.
func (f *front) firstFilters(count filter) filter {
	return func(next http.Handler) http.Handler {
		return chain(next,
			withGrownStack,
			withStallCut,
			filters.WithAuditInit,
			func(next http.Handler) http.Handler { return serverfilters.WithPanicRecovery(next, infoResolver{}) },
			filters.WithRequestReceivedTimestamp,
			f.withAddress,
			func(next http.Handler) http.Handler { return filters.WithRequestInfo(next, infoResolver{}) },
			count,
			filters.WithCacheControl,
			f.withTimeout,
			withGrownStack, // the timeout has started another goroutine
			filters.WithWarningRecorder,
		)
	}
}

func (f *front) withTimeout(next http.Handler) http.Handler {
	next = serverfilters.WithTimeoutForNonLongRunningRequests(next, isLongRunning)
	return filters.WithRequestDeadline(next, f.auditSink, f.auditPolicy, isLongRunning, codecs, requestTimeout)
}

// filtered wraps the router in the one filter chain. A request passes the filters from the top of the list down.
func (h *handler) filtered(router http.Handler, metrics *metrics) (whole http.Handler) {
	whole = chain(router,
		h.firstFilters(metrics.count),
		withConsole(h.Console, &whole),
		h.withCluster,
		h.withAuditedCluster,
		h.withAuthentication,
		func(next http.Handler) http.Handler {
			return withServiceAccountHome(next, h.withCluster(h.withAuditedCluster(next)))
		},
		h.withRouting,
		h.withMountRouting,
		func(next http.Handler) http.Handler {
			return filters.WithAudit(next, h.auditSink, h.auditPolicy, isLongRunning)
		},
		h.withImpersonation,
		withoutReplay,
		h.withPayers,
		h.withQueue,
		h.withAuthorization,
		h.withMounts,
		withSeat,
		h.withShares,
		h.withWatchLimit,
		h.withRightsCheck,
		withBodyCheck,
	)
	return whole
}
