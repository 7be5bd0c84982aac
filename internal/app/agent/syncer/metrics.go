package syncer

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

const kindLabel = "published_resource"

var (
	registry = promauto.With(metrics.Registry)

	passes = registry.NewHistogramVec(prometheus.HistogramOpts{
		Name: "coppice_agent_sync_duration_seconds", Help: "How long it took to sync one object, and whether that worked.",
	}, []string{kindLabel, "result"})
	objectCounts = registry.NewGaugeVec(prometheus.GaugeOpts{
		Name: "coppice_agent_objects", Help: "The number of copies, of orphans among them, and of originals that cannot be synced.",
	}, []string{kindLabel, "state"})
	tasks = registry.NewGaugeVec(prometheus.GaugeOpts{
		Name: "coppice_agent_tasks", Help: "Objects that wait to be synced, and those that are being synced.",
	}, []string{"state"})
)

func observePass(kind string, took time.Duration, err error) {
	result := "success"
	if err != nil {
		result = "error"
	}
	passes.WithLabelValues(kind, result).Observe(took.Seconds())
}

func observeKind(kind string, copies int, report Report) {
	objectCounts.WithLabelValues(kind, "copied").Set(float64(copies))
	objectCounts.WithLabelValues(kind, "failing").Set(float64(report.Failing))
	if report.Err == nil {
		objectCounts.WithLabelValues(kind, "orphaned").Set(float64(report.Orphans))
	}
}

func forgetMetrics(kind string) {
	objectCounts.DeletePartialMatch(prometheus.Labels{kindLabel: kind})
	passes.DeletePartialMatch(prometheus.Labels{kindLabel: kind})
}
