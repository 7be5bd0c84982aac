package traffic

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/coppice-dev/coppice/internal/base/report"
)

func TestAHeavyTenantStandsOutAmongTooManyOthers(t *testing.T) {
	var m Meter
	const light = 10 * countedTenants
	for i := range light {
		m.Charge(fmt.Sprint("light-", i))
		if i%10 == 0 {
			m.Charge("heavy")
		}
	}
	counts := m.Requests()
	if got := counts["heavy"]; len(counts) > countedTenants || got > light/10 || got < light/10-11 {
		t.Errorf("%d tenants are counted, and the heavy one has %d requests of its %d", len(counts), got, light/10)
	}
	for range keptMinutes {
		if m.Requests()["heavy"] == 0 {
			t.Fatal("the requests were forgotten early")
		}
		m.nextPeriod()
	}
	if counts := m.Requests(); len(counts) > 0 {
		t.Errorf("old requests still count: %v", counts)
	}
}

func TestSamples(t *testing.T) {
	var m Meter
	for range 98 {
		m.Finished(http.StatusNotFound, 3*time.Millisecond)
	}
	m.Finished(http.StatusServiceUnavailable, time.Second)
	m.Finished(http.StatusTooManyRequests, time.Hour)
	m.sample(time.Now(), 10*time.Second, 7)
	got := m.History()[0]
	near := func(got, want float64) bool { return got >= want && got < 1.2*want }
	if got.RequestsPerSecond != 10 || got.ErrorsPerSecond != 0.2 || !near(got.MedianSeconds, 0.003) || !near(got.P99Seconds, 1) {
		t.Errorf("got %+v", got)
	}
	for range keptSamples {
		m.sample(time.Now(), time.Second, 8)
	}
	if all := m.History(); len(all) != keptSamples || all[0] != (report.Sample{Time: all[0].Time, UsedBytes: 8}) {
		t.Errorf("there are %d samples, from %+v", len(all), all[0])
	}
}
