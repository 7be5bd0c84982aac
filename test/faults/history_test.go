package faults

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/test/faults/internal/history"
)

func TestHistoryOnTheEmbeddedEtcd(t *testing.T) {
	t.Parallel()
	h := torment(t, startServer(t, 0, ""))
	if !t.Failed() {
		t.Run("the checker catches", func(t *testing.T) { plantFaults(t, h) })
	}
}

func TestHistoryOfReplicas(t *testing.T) {
	t.Parallel()
	etcd := kit.Etcd(t)
	torment(t, startServer(t, 0, etcd), startServer(t, 1, etcd))
}

// TestSavedHistory repeats the checks on the history of a run that failed.
func TestSavedHistory(t *testing.T) {
	if *savedFile == "" {
		t.Skip("no -history was given")
	}
	h, err := history.Load(*savedFile)
	kit.Must(t, err)
	check(t, h)
}

// torment records clients through half of the kills, and checks what they were told.
func torment(t *testing.T, servers ...*server) *history.History {
	r := startRun(t, servers...)
	n := &nemesis{client: r.newClient()}
	var counts map[string]int
	// A run that has not met every case proves too little, so it goes on.
	for wanted := (*kills + 1) / 2; !t.Failed() && (n.rounds < wanted || slices.Contains(slices.Collect(maps.Values(counts)), 0)); {
		if n.rounds > wanted+20 {
			t.Fatalf("some case never came up: %v", counts)
		}
		n.round()
		r.note(func(h *history.History) { counts = countCalls(h) })
	}
	h := r.finish()
	t.Logf("seed %d, %d kills: %v", h.Seed, n.rounds, countCalls(h))
	check(t, h)
	servers[0].Check()
	return h
}

func countCalls(h *history.History) map[string]int {
	counts := map[string]int{}
	count := func(what string, happened bool) {
		counts[what] += 0
		if happened {
			counts[what]++
		}
	}
	for _, call := range h.Calls {
		count("calls", true)
		count("deletes", call.Verb == history.Delete && call.Succeeded())
		count("guarded updates", call.Verb == history.Update && call.If != 0 && call.Succeeded())
		count("conflicts", call.If != 0 && call.Code == http.StatusConflict)
		count("open outcomes", call.Verb != history.Get && call.Code == history.Unknown)
	}
	for _, list := range h.Lists {
		count("lists", true)
		count("paged lists", len(list.Pages) > 1)
		count("lists of the past", list.Exactly != 0)
	}
	for _, watch := range h.Watches {
		for i, leg := range watch.Legs {
			counts["events"] += len(leg.Events)
			count("resumed watches", i > 0 && len(leg.Events) > 0)
			count("expired watches", leg.Expired)
		}
	}
	return counts
}

func check(t *testing.T, h *history.History) {
	t.Helper()
	const shown = 20
	violations := history.Check(h)
	for _, violation := range violations[:min(shown, len(violations))] {
		t.Error(violation)
	}
	if len(violations) > shown {
		t.Errorf("and %d more", len(violations)-shown)
	}
	if i := slices.IndexFunc(violations, func(v history.Violation) bool { return v.Draw != nil }); i >= 0 {
		path := lastingFile(t, "*.html")
		kit.Must(t, violations[i].Draw(path))
		t.Logf("%s shows how far an order could be found, where %s", path, violations[i].Text)
	}
}

func save(t *testing.T, h *history.History) {
	t.Helper()
	path := lastingFile(t, fmt.Sprintf("seed-%d-*.json", h.Seed))
	kit.Must(t, h.Save(path))
	t.Logf("The history is saved. To check it again, and to make the same choices in a new run:\n"+
		"  go test ./test/faults -run TestSavedHistory -history %s\n  go test ./test/faults -run %s -seed %d -kills %d",
		path, t.Name(), h.Seed, *kills)
}

// lastingFile makes one that outlives the test, and returns its absolute path.
func lastingFile(t *testing.T, pattern string) string {
	t.Helper()
	file, err := os.CreateTemp("", "coppice-history-"+pattern)
	kit.Must(t, err)
	kit.Must(t, file.Close())
	path, err := filepath.Abs(file.Name())
	kit.Must(t, err)
	return path
}
