package fairqueue

import "github.com/prometheus/client_golang/prometheus"

type metrics struct {
	refused prometheus.Counter
	waits   prometheus.Histogram
	all     []prometheus.Collector
}

func newMetrics(g *Controller) *metrics {
	gauge := func(name, help string, read func() int) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			g.mu.Lock()
			defer g.mu.Unlock()
			return float64(read())
		})
	}
	m := &metrics{
		refused: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "coppice_queue_refused_total", Help: "Requests that were turned away with 429.",
		}),
		waits: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "coppice_queue_wait_seconds", Help: "Waits in the queue. Requests that ran at once are left out.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}),
	}
	m.all = []prometheus.Collector{
		m.refused, m.waits,
		gauge("coppice_queue_waiting", "Requests that are waiting in the queue.", func() int { return g.waiting }),
		gauge("coppice_queue_executing", "Requests that have left the queue, and are running.", func() int { return len(g.meter.running) }),
	}
	return m
}

// Collectors returns the flow controller's metrics, none of which names a flow.
func (g *Controller) Collectors() []prometheus.Collector { return g.metrics.all }
