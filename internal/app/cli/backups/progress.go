package backups

import (
	"io"
	"time"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const progressEvery = 2 * time.Second

// WithProgress returns a dump that says how far it has been read. It writes whole lines, which suit a log too.
func WithProgress(dump kv.Dump, doing string, stderr io.Writer) kv.Dump {
	entries, total := dump.Entries, dump.Keys
	dump.Entries = func(yield func(*kv.Entry, error) bool) {
		client.Say(stderr, "%s about %d keys...", doing, total)
		told, done := time.Now(), int64(0)
		for entry, err := range entries {
			if !yield(entry, err) {
				return
			}
			done++
			if time.Since(told) >= progressEvery {
				client.Say(stderr, "%s: %d keys, %d%%", doing, done, 100*done/max(total, done))
				told = time.Now()
			}
		}
	}
	return dump
}
