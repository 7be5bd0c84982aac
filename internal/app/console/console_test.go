package console

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coppice-dev/coppice/internal/base/report"
)

func TestSigningInLeadsOnlyToTheConsole(t *testing.T) {
	const own = "/console/ws/root:a/kinds?namespace=b"
	if got := ownPage(own); got != own {
		t.Errorf("got %q", got)
	}
	for _, address := range []string{
		"", "https://elsewhere.example/console/", "//elsewhere.example", "/console/../clusters/root", "/console/%2e%2e/x",
		`/console/..\..\x`, "/consoles", "/console/\nSet-Cookie: a",
	} {
		if got := ownPage(address); got != "/console/" {
			t.Errorf("%q leads to %q", address, got)
		}
	}
}

func TestAChartFillsItsBox(t *testing.T) {
	start := time.Now()
	drawn := chartsOf([]report.Sample{
		{Time: start, UsedBytes: 1 << 20}, {Time: start.Add(30 * time.Second), RequestsPerSecond: 15},
		{Time: start.Add(time.Minute), RequestsPerSecond: 5, UsedBytes: 3 << 20},
	})
	if requests := drawn[0]; requests.Top != "20" || requests.Span != "60s" || requests.Series[0].Latest != "5" ||
		requests.Series[0].Line != "0.0,100.0 180.0,25.0 360.0,75.0 " {
		t.Errorf("got %+v", requests)
	}
	if drawn[1].Top != "1 ms" || drawn[2].Top != "5 MiB" {
		t.Errorf("the other charts reach %s and %s", drawn[1].Top, drawn[2].Top)
	}
}

func TestOnePayersPagesLeaveRoomForOthers(t *testing.T) {
	var all turns
	var releases []func()
	for _, payer := range append(slices.Repeat([]string{"busy"}, pagesAtOnce), "other") {
		release, err := all.take(t.Context(), payer)
		if err != nil {
			t.Fatal(err)
		}
		releases = append(releases, release, release)
	}
	impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if _, err := all.take(impatient, "busy"); err == nil {
		t.Error("a payer has got one turn too many")
	}
	for _, release := range releases {
		release()
	}
	if len(all.byPayer) > 0 {
		t.Errorf("%d payers are remembered", len(all.byPayer))
	}
}

// No request can make a job fail on purpose, so this part of the page is made here.
func TestFailingWorkIsShownAsText(t *testing.T) {
	failure := report.Failure{Kind: "crd", Arguments: []string{"a", "b"}, Since: time.Now().Add(-5 * time.Hour), Cause: "<b>no luck"}
	work := report.Work{FailingJobs: 1, Failures: []report.Failure{failure}, Backups: &report.Backups{Failure: "no room"}}
	body := platformBody{Status: &report.Status{Shards: []report.Shard{{Name: "alpha", Work: work}}}}
	var text strings.Builder
	if err := templates()["platform"].ExecuteTemplate(&text, "main", page{Body: body}); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"Failing background work on alpha", "a/b", "5h", "&lt;b&gt;no luck", ">Failed<"} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("want %q in %s", want, &text)
		}
	}
}
