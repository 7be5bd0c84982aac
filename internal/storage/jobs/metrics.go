package jobs

import "github.com/prometheus/client_golang/prometheus"

// Collectors returns the metrics of the jobs that this process runs. None names a tenant.
func (q *Queue) Collectors() []prometheus.Collector {
	gauge := func(name, help string, read func(*pool) int) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			q.mu.Lock()
			p := q.workers
			q.mu.Unlock()
			if p == nil {
				return 0
			}
			return float64(read(p))
		})
	}
	return []prometheus.Collector{
		q.failures,
		prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "coppice_job_runs_total", Help: "Runs of background jobs.",
		}, func() float64 { return float64(q.runs.Load()) }),
		gauge("coppice_jobs_waiting", "Jobs that are due, and wait for a worker.", func(p *pool) int {
			waiting, _ := p.due.lengths()
			return waiting + p.queue.Len()
		}),
		gauge("coppice_jobs_running", "Jobs that have a worker.", func(p *pool) int {
			_, running := p.due.lengths()
			return running
		}),
		gauge("coppice_jobs_failing", "Jobs whose last run failed. The log has the causes.", func(p *pool) int {
			p.mu.Lock()
			defer p.mu.Unlock()
			return len(p.failing)
		}),
	}
}

func newFailures() *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "coppice_job_failures_total", Help: "Runs of background jobs that failed.",
	}, []string{"kind"})
}
