package cli

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
)

// progress returns what tells of a long step every two seconds, in whole lines, which suit a log too.
func progress(stderr io.Writer, doing, things string) func(done, total int64) {
	var mu sync.Mutex
	told := time.Now()
	return func(done, total int64) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(told) >= 2*time.Second {
			client.Say(stderr, "%s: %d of about %d %s", doing, done, max(total, done), things)
			told = time.Now()
		}
	}
}

// countOf takes a noun whose plural ends in s.
func countOf[N int | int64](count N, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
