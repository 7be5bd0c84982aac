package apiserver

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	kubemetrics "k8s.io/apiserver/pkg/endpoints/metrics"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"
)

// proxyMetrics are a front proxy's own. The shards count the same requests in more detail.
type proxyMetrics struct {
	finished *prometheus.CounterVec
	took     prometheus.Histogram
	open     *prometheus.GaugeVec
	handler  http.Handler
}

func newProxyMetrics(config ProxyConfig) *proxyMetrics {
	m := &proxyMetrics{
		finished: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "coppice_proxy_requests_total", Help: "Finished requests.",
		}, []string{"code"}),
		took: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "coppice_proxy_request_duration_seconds",
			Help:    "Time from a request's arrival to the end of its answer, but for watches.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 3, 11),
		}),
		open: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "coppice_proxy_open_requests", Help: "Requests in progress.",
		}, []string{"long_running"}),
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.finished, m.took, m.open, config.Peers.Failures, expiryCollector(config.Expiries),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.handler = promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return m
}

func (m *proxyMetrics) count(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info, _ := request.RequestInfoFrom(req.Context())
		start, long, answer := time.Now(), isLongRunning(req, info), &kubemetrics.ResponseWriterDelegator{ResponseWriter: w}
		open := m.open.WithLabelValues(strconv.FormatBool(long))
		open.Inc()
		defer func() {
			open.Dec()
			m.finished.WithLabelValues(strconv.Itoa(cmp.Or(answer.Status(), http.StatusOK))).Inc()
			if !long {
				m.took.Observe(time.Since(start).Seconds())
			}
		}()
		next.ServeHTTP(responsewriter.WrapForHTTP1Or2(answer), req)
	})
}

// serveMetrics shows them to whoever may read the root shard's, since a proxy has no roles of its own.
func (p *proxy) serveMetrics(w http.ResponseWriter, req *http.Request) {
	asked := &statusOnly{header: http.Header{}}
	if p.forward(asked, req); asked.code == http.StatusOK {
		p.metrics.handler.ServeHTTP(w, req)
	} else {
		p.forward(w, req)
	}
}

// statusOnly drops an answer but for its code.
type statusOnly struct {
	header http.Header
	code   int
}

func (s *statusOnly) Header() http.Header            { return s.header }
func (s *statusOnly) WriteHeader(code int)           { s.code = code }
func (s *statusOnly) Write(body []byte) (int, error) { return len(body), nil }
