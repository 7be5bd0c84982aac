package apiserver

import (
	"net/http"

	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/endpoints/filters"
	serverfilters "k8s.io/apiserver/pkg/server/filters"

	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/policy/recheck"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
)

// front is the part of the filter chain that a shard and a proxy share, up to authentication. It needs no store.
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

// withFrontFilters wraps next in what comes before all other filters. The last one here sees a request first. A proxy has no metrics.
func (f *front) withFrontFilters(next http.Handler, metrics *metrics) http.Handler {
	next = withGrownStack(filters.WithWarningRecorder(next))
	next = serverfilters.WithTimeoutForNonLongRunningRequests(next, isLongRunning)
	next = filters.WithRequestDeadline(next, f.auditSink, f.auditPolicy, isLongRunning, codecs, requestTimeout)
	next = filters.WithCacheControl(next)
	if metrics != nil {
		next = metrics.count(next)
	}
	next = filters.WithRequestInfo(next, infoResolver{})
	next = f.withAddress(next)
	next = filters.WithRequestReceivedTimestamp(next)
	next = serverfilters.WithPanicRecovery(next, infoResolver{})
	return withGrownStack(withStallCut(filters.WithAuditInit(next)))
}
