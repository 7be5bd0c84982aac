package apiserver

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/types"
	kubemetrics "k8s.io/apiserver/pkg/endpoints/metrics"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	topology "github.com/coppice-dev/coppice/apis/topology/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver/traffic"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
)

// requestMetrics are the server's own two, and kube-apiserver's with their names, labels and buckets.
type requestMetrics struct {
	finished, total, terminations       *prometheus.CounterVec
	took, durations, sli, sizes, bodies *prometheus.HistogramVec
	inFlight, longRunning               *prometheus.GaugeVec
	traffic                             *traffic.Meter

	mu sync.RWMutex
	// recorders spare a request the look-up of each of its series by all its labels.
	recorders map[outcome]recorder
}

func newRequestMetrics() *requestMetrics {
	labels := func(more ...string) []string {
		return append([]string{"verb", "group", "version", "resource", "subresource", "scope", "component"}, more...)
	}
	counter := func(name, help string, labels []string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string, labels []string) *prometheus.GaugeVec {
		return prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, buckets []float64, labels []string) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	}
	seconds := []float64{0.005, 0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1, 1.25, 1.5, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 45, 60}
	const duration = "Time from a request's arrival to the end of its answer."
	return &requestMetrics{
		recorders: map[outcome]recorder{},

		finished: counter("coppice_requests_total", "Finished requests.", []string{"verb", "code"}),
		took:     histogram("coppice_request_duration_seconds", duration, prometheus.ExponentialBuckets(0.0005, 3, 11), []string{"verb"}),

		total:        counter("apiserver_request_total", "Finished requests of users.", labels("dry_run", "code")),
		terminations: counter("apiserver_request_terminations_total", "Requests that got 429, or timed out.", labels("code")),
		durations:    histogram("apiserver_request_duration_seconds", duration, seconds, labels("dry_run")),
		sli:          histogram("apiserver_request_sli_duration_seconds", "Time less that of webhooks.", seconds[2:], labels()),
		sizes:        histogram("apiserver_response_sizes", "Bytes of reads.", prometheus.ExponentialBuckets(1000, 10, 7), labels()),
		bodies: histogram("apiserver_request_body_size_bytes", "Bytes in the bodies of writes.",
			prometheus.LinearBuckets(50_000, 100_000, 31), []string{"group", "resource", "verb"}),
		inFlight:    gauge("apiserver_current_inflight_requests", "Requests in progress, but for watches.", []string{"request_kind"}),
		longRunning: gauge("apiserver_longrunning_requests", "Open watches.", labels()),
	}
}

func (m *requestMetrics) collectors() []prometheus.Collector {
	return []prometheus.Collector{
		m.finished, m.took, m.total, m.terminations, m.durations, m.sli, m.sizes, m.bodies, m.inFlight, m.longRunning,
	}
}

// subject is what a request was for. It takes only words that the server has chosen, so the series are few.
type subject struct{ group, version, resource, subresource string }

func (s subject) labels(verb, scope string) []string {
	return []string{verb, s.group, s.version, s.resource, s.subresource, scope, kubemetrics.APIServerComponent}
}

// customLabel stands for all the groups and resources that tenants have named.
const customLabel = "custom"

var rootGroups = []string{core.SchemeGroupVersion.Group, tenancy.SchemeGroupVersion.Group, topology.SchemeGroupVersion.Group}

// subjectOf takes a request for which an endpoint has been found. entry is nil if that is for the metadata of any resource.
func (h *handler) subjectOf(rr *resourceRequest, entry *catalog.Entry) subject {
	fromRoot := entry != nil && entry.Provider == logicalcluster.Root && slices.Contains(rootGroups, entry.Group)
	if fromRoot || (entry != nil && h.Catalog.BuiltInNamed(rr.resource) != nil) {
		return subject{rr.resource.Group, rr.APIVersion, rr.resource.Resource, rr.Subresource}
	}
	return subject{group: customLabel, resource: customLabel, subresource: rr.Subresource}
}

// measurement is one request's. The handler, which may outlast a request that has timed out, shares it.
type measurement struct {
	metrics     *requestMetrics
	verb, scope string
	subject     atomic.Pointer[subject]
	// uncounted is set for a request that another shard counts, or that is no user's.
	uncounted atomic.Bool
}

// watching counts an open watch, which has its subject, until closed is called.
func (m *measurement) watching() (closed func()) {
	open := m.metrics.longRunning.WithLabelValues(m.subject.Load().labels(m.verb, m.scope)...)
	open.Inc()
	return open.Dec
}

// verbLabel uses kube-apiserver's words, which are HTTP's but for three.
func verbLabel(req *http.Request, info *request.RequestInfo) string {
	switch {
	case info.IsResourceRequest && (info.Verb == "list" || info.Verb == "watch"):
		return strings.ToUpper(info.Verb)
	case req.Method == http.MethodPatch && hasBodyOf(req, types.ApplyYAMLPatchType):
		return "APPLY"
	}
	switch req.Method {
	case http.MethodGet, http.MethodHead:
		return http.MethodGet
	case http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete:
		return req.Method
	}
	return "other"
}

func (m *requestMetrics) count(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		start, ctx := time.Now(), req.Context()
		info, _ := request.RequestInfoFrom(ctx)
		measured := &measurement{metrics: m, verb: verbLabel(req, info), scope: kubemetrics.CleanScope(info)}
		kind := kubemetrics.ReadOnlyKind
		if req.Method != http.MethodGet && req.Method != http.MethodHead {
			kind, req = kubemetrics.MutatingKind, req.WithContext(request.WithLatencyTrackers(ctx))
		}
		if !isLongRunning(req, info) {
			inFlight := m.inFlight.WithLabelValues(kind)
			inFlight.Inc()
			defer inFlight.Dec()
		} else if !info.IsResourceRequest {
			measured.uncounted.Store(true) // a member's call, a backup or a profile
		}
		stateOf(ctx).measurement = measured
		answer := &kubemetrics.ResponseWriterDelegator{ResponseWriter: w}
		unsent := http.StatusInternalServerError // should the handler panic
		defer func() {
			measured.record(req, info, cmp.Or(answer.Status(), unsent), answer.ContentLength(), time.Since(start))
		}()
		next.ServeHTTP(responsewriter.WrapForHTTP1Or2(answer), req)
		unsent = http.StatusOK
	})
}

// outcome is all that decides which series a request is counted in.
type outcome struct {
	subject
	// verb is Kubernetes', and method that of verbLabel.
	verb, method, scope                        string
	status                                     int
	uncounted, routed, writes, dryRun, hasBody bool
}

// recorder counts a request. own is the part of its time that no webhook took, and bytes the size of its body, or of a read's answer.
type recorder func(took, own time.Duration, bytes int64)

func (m *measurement) record(req *http.Request, info *request.RequestInfo, status, size int, took time.Duration) {
	// The verb of any other request is its method, which can be any word.
	of := outcome{verb: "other", method: m.verb, scope: m.scope, status: status, uncounted: m.uncounted.Load()}
	if info.IsResourceRequest && info.Verb != "" {
		of.verb = info.Verb
	}
	if routed := m.subject.Load(); routed != nil {
		of.subject, of.routed = *routed, true
	}
	own, bytes := took, int64(size)
	if trackers, writes := request.LatencyTrackersFrom(req.Context()); writes {
		own -= trackers.MutatingWebhookTracker.GetLatency() + trackers.ValidatingWebhookTracker.GetLatency()
		of.writes, of.hasBody, bytes = true, req.ContentLength > 0, req.ContentLength
		of.dryRun = of.routed && req.URL.Query().Has("dryRun")
	}
	m.metrics.recorderOf(of)(took, own, bytes)
	if !of.uncounted && of.verb != "watch" && !isHealthPath(info.Path) {
		m.metrics.traffic.Finished(status, took)
	}
}

func (m *requestMetrics) recorderOf(of outcome) recorder {
	m.mu.RLock()
	record := m.recorders[of]
	m.mu.RUnlock()
	if record == nil {
		record = m.newRecorder(of)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.recorders[of] = record
	}
	return record
}

func (m *requestMetrics) newRecorder(of outcome) recorder {
	code, dryRun := strconv.Itoa(of.status), ""
	if of.dryRun {
		dryRun = "All"
	}
	labels := func(more ...string) []string { return append(of.labels(of.method, of.scope), more...) }
	counters := []prometheus.Counter{m.finished.WithLabelValues(of.verb, code)}
	durations := []prometheus.Observer{m.took.WithLabelValues(of.verb)}
	if !of.uncounted {
		counters = append(counters, m.total.WithLabelValues(labels(dryRun, code)...))
		durations = append(durations, m.durations.WithLabelValues(labels(dryRun)...))
		if of.status == http.StatusTooManyRequests || of.status == http.StatusGatewayTimeout {
			counters = append(counters, m.terminations.WithLabelValues(labels(code)...))
		}
	}
	var sli, sizes prometheus.Observer
	if !of.uncounted && of.routed && of.method != "WATCH" {
		if !of.dryRun {
			sli = m.sli.WithLabelValues(labels()...)
		}
		if !of.writes {
			sizes = m.sizes.WithLabelValues(labels()...)
		} else if of.hasBody {
			sizes = m.bodies.WithLabelValues(of.group, of.resource, strings.Replace(of.verb, "deletecollection", "delete_collection", 1))
		}
	}
	return func(took, own time.Duration, bytes int64) {
		for _, counter := range counters {
			counter.Inc()
		}
		for _, duration := range durations {
			duration.Observe(took.Seconds())
		}
		if sli != nil {
			sli.Observe(own.Seconds())
		}
		if sizes != nil {
			sizes.Observe(float64(bytes))
		}
	}
}
