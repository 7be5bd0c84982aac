package reports

import (
	"strings"
	"testing"
	"time"

	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/base/report"
)

func TestWhatNeedsAPerson(t *testing.T) {
	now := time.Now()
	ago := func(d time.Duration) time.Time { return now.Add(-d) }
	hourly := func(last time.Time, failure string) report.Work {
		return report.Work{Backups: &report.Backups{IntervalSeconds: 3600, Last: last, Failure: failure}}
	}
	failing := func(since time.Time) report.Work {
		return report.Work{FailingJobs: 3, Failures: []report.Failure{{Kind: "crd", Since: since, Cause: "no luck"}}}
	}
	const day = 24 * time.Hour
	for name, c := range map[string]struct {
		shard report.Shard
		want  string
	}{
		"roomy":          {report.Shard{Room: report.Room{UsedBytes: 69, QuotaBytes: 100, DiskSpareBytes: new(int64(1))}}, ""},
		"no quota":       {report.Shard{Room: report.Room{UsedBytes: 69}}, ""},
		"crowded":        {report.Shard{Room: report.Room{UsedBytes: 70, QuotaBytes: 100}}, "70% full"},
		"full disk":      {report.Shard{Room: report.Room{DiskSpareBytes: new(int64(-1))}}, "disk"},
		"damage":         {report.Shard{DamagedReads: 1}, "damaged"},
		"other settings": {report.Shard{Warnings: []string{"differ"}}, "differ"},
		"fresh":          {report.Shard{Certificates: []pki.Expiry{{NotBefore: ago(day), NotAfter: ago(-99 * day)}}}, ""},
		"expiring":       {report.Shard{Certificates: []pki.Expiry{{NotBefore: ago(99 * day), NotAfter: ago(-day)}}}, "expires"},
		"backed up":      {report.Shard{Started: ago(day), Work: hourly(ago(time.Hour), "")}, ""},
		"just started":   {report.Shard{Started: ago(time.Minute), Work: hourly(time.Time{}, "")}, ""},
		"overdue":        {report.Shard{Started: ago(day), Work: hourly(ago(3*time.Hour), "")}, "no backup for 3h"},
		"failed backup":  {report.Shard{Started: ago(day), Work: hourly(now, "no room")}, "no room"},
		"stumbling job":  {report.Shard{Work: failing(ago(time.Second))}, ""},
		"failing job":    {report.Shard{Work: failing(ago(5 * time.Minute))}, "crd has been failing for 5m, and 3 fail in all: no luck"},
	} {
		got := problemsOf(&report.Status{Shards: []report.Shard{c.shard}}, now)
		if len(got) != min(len(c.want), 1) || (len(got) == 1 && !strings.Contains(got[0].Message, c.want)) {
			t.Errorf("%s: got %v, want %q", name, got, c.want)
		}
	}
	proxies := []report.Proxy{{Name: "a", Heard: now}, {Name: "b", Heard: ago(time.Hour), Silent: true}}
	if got := problemsOf(&report.Status{Proxies: proxies}, now); len(got) != 1 || got[0].Member != "proxy b" {
		t.Errorf("got %v for a silent proxy", got)
	}
}
