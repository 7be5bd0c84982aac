package apiserver

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/coppice-dev/coppice/internal/policy/recheck"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// metrics has a registry of its own. The libraries' metrics are labelled with
// names that tenants choose, so they would grow without bound.
type metrics struct {
	registry *prometheus.Registry
	*requestMetrics
}

func newMetrics(db *kv.DB, compiler *customresource.Compiler) *metrics {
	registry := prometheus.NewRegistry()
	all := []prometheus.Collector{collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{})}
	gauge := func(name, help string, read func(kv.Stats) int64) {
		all = append(all, prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help},
			func() float64 { return float64(read(db.Stats())) }))
	}
	gauge("coppice_store_revision", "The last revision that the cache and the watches have seen.",
		func(s kv.Stats) int64 { return s.Revision })
	gauge("coppice_store_history_bytes", "The keys of the recent events, from which watches can resume.",
		func(s kv.Stats) int64 { return s.HistoryBytes })
	gauge("coppice_store_subscriptions", "Open watches and waiting jobs.", func(s kv.Stats) int64 { return int64(s.Subscriptions) })
	gauge("coppice_store_used_bytes", "What etcd holds, with its history.", func(s kv.Stats) int64 { return s.UsedBytes })
	gauge("coppice_store_quota_bytes", "etcd's quota. Tenants cannot grow once 80% of it is used.",
		func(s kv.Stats) int64 { return s.QuotaBytes })
	gauge("coppice_cache_bytes", "Estimated size of the cache.", func(s kv.Stats) int64 { return s.Cache.Bytes })
	gauge("coppice_cache_entries", "Values in the cache.", func(s kv.Stats) int64 { return s.Cache.Entries })
	counter := func(name, help string, read func(kv.Stats) float64) {
		all = append(all, prometheus.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help},
			func() float64 { return read(db.Stats()) }))
	}
	counter("coppice_cache_hits_total", "Look-ups that the cache answered.", func(s kv.Stats) float64 { return float64(s.Cache.Hits) })
	counter("coppice_cache_misses_total", "Look-ups that had to fill the cache.",
		func(s kv.Stats) float64 { return float64(s.Cache.Misses) })
	counter("coppice_cache_evictions_total", "Values that had to make room for others.",
		func(s kv.Stats) float64 { return float64(s.Cache.Evictions) })
	counter("coppice_store_commits_total", "Transactions that have been written.", func(s kv.Stats) float64 { return float64(s.Commits) })
	counter("coppice_store_commit_seconds_total", "The time for which they have waited for etcd.",
		func(s kv.Stats) float64 { return s.CommitTime.Seconds() })
	counter("coppice_store_conflicts_total", "Transactions that started over, because what they had read had changed.",
		func(s kv.Stats) float64 { return float64(s.Conflicts) })
	counter("coppice_store_damaged_reads_total", "Reads that met a damaged value. The log names the keys.",
		func(s kv.Stats) float64 { return float64(s.DamagedReads) })
	counter("coppice_store_refusals_total", "Writes that found the store full.", func(s kv.Stats) float64 { return float64(s.Refusals) })
	compiles := prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "coppice_schema_compiles_total", Help: "Schemas that were not in the cache when they were needed.",
	},
		func() float64 { return float64(compiler.Compiles()) })
	m := &metrics{registry, newRequestMetrics()}
	registry.MustRegister(append(all, compiles)...)
	registry.MustRegister(m.collectors()...)
	return m
}

func recheckMetrics(checker *recheck.Checker) []prometheus.Collector {
	counter := func(name, help string, read func() int64) prometheus.Collector {
		return prometheus.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, func() float64 { return float64(read()) })
	}
	return []prometheus.Collector{
		counter("coppice_watch_checks_total", "Checks of the credentials and rights of open watches.", checker.Runs),
		counter("coppice_watches_revoked_total", "Watches that such a check has ended.", checker.Ended),
	}
}

func (m *metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}
