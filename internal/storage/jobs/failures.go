package jobs

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// noteOutcome needs the lock.
func (p *pool) noteOutcome(key kv.Key, failure error) {
	if failure == nil {
		delete(p.failing, key)
		return
	}
	noted, again := p.failing[key]
	if !again {
		noted.Since = time.Now().UTC()
	}
	noted.Cause = fmt.Sprintf("%.500s", failure) // a panic comes with its stack
	p.failing[key] = noted
}

// Failures counts the jobs whose last run has failed, and returns the few that have been failing longest. Only the leader has any.
// The causes may name any tenant.
func (q *Queue) Failures(most int) (count int, oldest []report.Failure) {
	q.mu.Lock()
	p := q.workers
	q.mu.Unlock()
	if p == nil {
		return 0, nil
	}
	p.mu.Lock()
	failing := maps.Clone(p.failing)
	p.mu.Unlock()
	keys := slices.SortedFunc(maps.Keys(failing), func(a, b kv.Key) int {
		return cmp.Or(failing[a].Since.Compare(failing[b].Since), cmp.Compare(a, b))
	})
	for _, key := range keys[:min(most, len(keys))] {
		failure, segments := failing[key], kv.Work.Split(key)
		failure.Kind, failure.Arguments = segments[0], segments[1:]
		oldest = append(oldest, failure)
	}
	return len(keys), oldest
}
