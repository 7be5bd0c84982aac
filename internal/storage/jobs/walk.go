package jobs

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	walkPage    = 256
	walkWorkers = 8
)

// memory is what an open job knows beyond its record. Losing it costs only time.
type memory struct {
	created int64
	// next is where the present pass of a walk goes on, and failure the first that the pass has met.
	next    kv.Key
	failure error
	// gone is set if the last run has found that the job's workspace has left.
	gone bool
	// bookmarks belong to the handler.
	bookmarks map[kv.Prefix]kv.Key
}

func (m *memory) empty() bool { return m.next == "" && len(m.bookmarks) == 0 && !m.gone }

// Bookmarks returns a map in which a job can note how far it has come below each prefix. The next run may find it empty.
func (j *Job) Bookmarks() map[kv.Prefix]kv.Key {
	if j.memory.bookmarks == nil {
		j.memory.bookmarks = map[kv.Prefix]kv.Key{}
	}
	return j.memory.bookmarks
}

// Walk visits the next page of keys below prefix, several at a time, and keeps the job open until it has been through them all.
//
// A pass always reaches the last key. If a visit has failed, or the job has been added
// again, on the way, another pass follows: from the failure, or from the start.
func (j *Job) Walk(prefix kv.Prefix, visit func(*kv.Entry) error) error {
	return j.WalkAll([]kv.Prefix{prefix}, visit)
}

// WalkAll is Walk for several prefixes, of which none covers another. All have been visited if it succeeds and the job is not Waiting.
func (j *Job) WalkAll(prefixes []kv.Prefix, visit func(*kv.Entry) error) error {
	pass := j.memory
	from := cmp.Or(pass.next, kv.Key(j.Checkpoint()))
	// The checkpoint keeps up with the pass only while that leaves nothing undone behind it.
	clean := from == kv.Key(j.Checkpoint()) && pass.failure == nil
	for _, prefix := range slices.Sorted(slices.Values(prefixes)) {
		if kv.Key(prefix) < from && !prefix.Contains(from) {
			continue
		}
		page, err := j.Page(prefix, kv.PageOptions{From: from, Limit: walkPage})
		if err != nil {
			return err
		}
		hopeless, failure := j.visitAll(page, visit)
		if hopeless {
			return failure
		}
		pass.failure = cmp.Or(pass.failure, failure)
		if page.Next() == "" {
			continue
		}
		pass.next = page.Next()
		if clean && pass.failure == nil {
			return j.ContinueFrom(string(pass.next))
		}
		j.RetryAfter(0)
		return nil
	}
	failure := pass.failure
	pass.next, pass.failure = "", nil
	if !clean && failure == nil {
		j.RetryAfter(0)
	}
	return failure
}

// visitAll returns the first failure, which is hopeless if the other pages would fare no better.
func (j *Job) visitAll(page *kv.Page, visit func(*kv.Entry) error) (hopeless bool, failure error) {
	errs := make([]error, len(page.Entries))
	var visitors errgroup.Group
	visitors.SetLimit(walkWorkers)
	for i := range page.Entries {
		visitors.Go(func() error {
			errs[i] = RecoverPanic(func() error { return visit(&page.Entries[i]) })
			return errs[i]
		})
	}
	failure = visitors.Wait()
	outage := !slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, kv.ErrUnavailable) })
	return failure != nil && (outage || j.Context().Err() != nil || errors.Is(failure, errSuperseded) ||
		errors.Is(failure, kv.ErrDeposed)), failure
}
