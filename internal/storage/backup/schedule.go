package backup

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// firstAfter gives a new server time to get something worth saving, and one that has been upgraded time to encrypt its Secrets.
const firstAfter = 10 * time.Minute

// retryAfter is the pause after a failure, unless the interval is shorter.
const retryAfter = 15 * time.Minute

// Schedule has a server keep backups of its own.
type Schedule struct {
	DB    *kv.DB
	Shelf Shelf
	Every time.Duration
	// Keyring goes into each file. It may be empty.
	Keyring string

	newest, failures atomic.Int64
	// failure is nil unless the last attempt has failed.
	failure atomic.Pointer[string]
}

// Run takes a backup whenever the newest is as old as the interval, until ctx ends. A restart changes nothing about that.
func (s *Schedule) Run(ctx context.Context) {
	pause := min(s.Every, firstAfter)
	if newest, err := s.Shelf.Newest(); err != nil {
		klog.ErrorS(err, "Cannot read the directory of the backups")
	} else if !newest.IsZero() {
		s.newest.Store(newest.Unix())
		pause = min(s.Every, time.Until(newest.Add(s.Every)))
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		pause = s.Every
		if err := s.take(ctx); err != nil && ctx.Err() == nil {
			s.failures.Add(1)
			s.failure.Store(new(err.Error()))
			pause = min(s.Every, retryAfter)
			klog.ErrorS(err, "Cannot take a backup", "directory", s.Shelf.Directory, "nextTry", pause)
		} else {
			s.failure.Store(nil)
		}
	}
}

func (s *Schedule) take(ctx context.Context) error {
	return s.DB.Dump(ctx, func(dump kv.Dump) error {
		dump.Taken, dump.Keyring = time.Now(), s.Keyring
		path, err := s.Shelf.Add(dump.Taken, func(to io.Writer) error { return Write(to, dump) })
		if path != "" {
			s.newest.Store(dump.Taken.Unix())
			klog.InfoS("Took a backup", "file", path)
		}
		return err
	})
}

// Report tells how the backups have gone, as far as this process has taken them.
func (s *Schedule) Report() *report.Backups {
	state := &report.Backups{IntervalSeconds: int64(s.Every.Seconds())}
	if newest := s.newest.Load(); newest != 0 {
		state.Last = time.Unix(newest, 0).UTC()
	}
	if failure := s.failure.Load(); failure != nil {
		state.Failure = *failure
	}
	return state
}

// Collectors returns the metrics.
func (s *Schedule) Collectors() []prometheus.Collector {
	return []prometheus.Collector{
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "coppice_backup_last_success_timestamp_seconds",
			Help: "When the newest scheduled backup was taken. Zero if there is none.",
		}, func() float64 { return float64(s.newest.Load()) }),
		prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "coppice_backup_failures_total", Help: "Scheduled backups that failed. The log has the causes.",
		}, func() float64 { return float64(s.failures.Load()) }),
	}
}
