package agent

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/client-go/transport"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
)

var (
	requests = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "coppice_agent_requests_total", Help: "Requests, by the side that they went to.",
	}, []string{"side", "method", "code"})
	leader = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "coppice_agent_leader", Help: "1 while this replica does the work.",
	})
	readyResources = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "coppice_agent_published_resource_ready", Help: "1 if the PublishedResource's condition Ready is true.",
	}, []string{"published_resource"})
)

func countRequests(side v1alpha1.Side) transport.WrapperFunc {
	return func(next http.RoundTripper) http.RoundTripper {
		return promhttp.InstrumentRoundTripperCounter(requests.MustCurryWith(prometheus.Labels{"side": string(side)}), next)
	}
}
