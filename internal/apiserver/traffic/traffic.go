// Package traffic remembers, in bounded memory, who has lately sent requests and how they went.
//
// Start with Meter.
package traffic

import (
	"context"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coppice-dev/coppice/internal/base/report"
)

const (
	// sampleEvery and keptSamples make an hour of history.
	sampleEvery, keptSamples = 10 * time.Second, 360
	// Requests are counted by tenant in keptMinutes periods, of which the oldest is emptied each minute.
	keptMinutes = 5
	// countedTenants bounds each period.
	countedTenants = 1024
	// Durations are counted in buckets that start at shortest, and double in bucketsPerDoubling steps.
	shortest, bucketsPerDoubling, buckets = 50 * time.Microsecond, 4, 84
)

// Meter counts the requests of one server. The zero value is ready.
type Meter struct {
	durations [buckets]atomic.Int64
	errors    atomic.Int64

	mu      sync.Mutex
	periods [keptMinutes]map[string]*int64
	history []report.Sample
}

// Finished counts an answer.
func (m *Meter) Finished(status int, took time.Duration) {
	bucket := math.Ceil(bucketsPerDoubling * math.Log2(float64(max(took, shortest))/float64(shortest)))
	m.durations[min(int(bucket), buckets-1)].Add(1)
	if status == http.StatusTooManyRequests || status >= http.StatusInternalServerError {
		m.errors.Add(1)
	}
}

// Charge counts a request for a tenant. When there are too many tenants, all lose one request and the lightest drop out. A
// count can so be too low, by at most one in countedTenants of all requests.
func (m *Meter) Charge(tenant string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch period := m.periods[0]; {
	case period[tenant] != nil:
		*period[tenant]++
	case period == nil:
		m.periods[0] = map[string]*int64{strings.Clone(tenant): new(int64(1))}
	case len(period) < countedTenants:
		period[strings.Clone(tenant)] = new(int64(1))
	default:
		maps.DeleteFunc(period, func(_ string, count *int64) bool {
			*count--
			return *count == 0
		})
	}
}

// Requests returns those of the last five minutes, by tenant.
func (m *Meter) Requests() map[string]int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := map[string]int64{}
	for _, period := range m.periods {
		for tenant, count := range period {
			all[tenant] += *count
		}
	}
	return all
}

// History returns the samples, oldest first.
func (m *Meter) History() []report.Sample {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.history)
}

// Run takes samples until ctx ends. usedBytes gives the size of the store.
func (m *Meter) Run(ctx context.Context, usedBytes func() int64) {
	samples, minutes := time.NewTicker(sampleEvery), time.NewTicker(time.Minute)
	defer samples.Stop()
	defer minutes.Stop()
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case now := <-samples.C:
			m.sample(now, now.Sub(last), usedBytes())
			last = now
		case <-minutes.C:
			m.nextPeriod()
		}
	}
}

func (m *Meter) nextPeriod() {
	m.mu.Lock()
	defer m.mu.Unlock()
	copy(m.periods[1:], m.periods[:])
	m.periods[0] = nil
}

func (m *Meter) sample(now time.Time, elapsed time.Duration, usedBytes int64) {
	var upTo [buckets]int64
	var total int64
	for i := range upTo {
		total += m.durations[i].Swap(0)
		upTo[i] = total
	}
	quantile := func(part float64) float64 {
		if total == 0 {
			return 0
		}
		bucket, _ := slices.BinarySearch(upTo[:], int64(math.Ceil(part*float64(total))))
		return shortest.Seconds() * math.Exp2(float64(bucket)/bucketsPerDoubling)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.history = append(m.history[max(0, len(m.history)+1-keptSamples):], report.Sample{
		Time: now, RequestsPerSecond: float64(total) / elapsed.Seconds(), ErrorsPerSecond: float64(m.errors.Swap(0)) / elapsed.Seconds(),
		MedianSeconds: quantile(0.5), P99Seconds: quantile(0.99), UsedBytes: usedBytes,
	})
}
