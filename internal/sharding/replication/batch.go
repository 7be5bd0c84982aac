package replication

import (
	"context"
	"slices"
	"sync"
)

// batchUnits bounds what a change to one unit has sent to its owner again.
const batchUnits = 128

// batch is some of one owner's units, which one call waits for.
type batch struct {
	owner string

	mu       sync.Mutex
	versions map[Set]string
	// interrupt ends the call that has the versions as they were.
	interrupt context.CancelFunc
}

// hold returns the units, and a context that ends when one comes, goes or changes.
func (b *batch) hold(ctx context.Context) (have []held, changed context.Context, stop context.CancelFunc) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for unit, version := range b.versions {
		have = append(have, held{unit, version})
	}
	changed, b.interrupt = context.WithCancel(ctx)
	return have, changed, b.interrupt
}

// batches belong to one goroutine, which alone writes their versions.
type batches struct {
	all    []*batch
	ofUnit map[Set]*batch
	// follow is called once for each new batch.
	follow func(*batch)
}

func newBatches(follow func(*batch)) *batches {
	return &batches{ofUnit: map[Set]*batch{}, follow: follow}
}

// set takes an empty version for a unit that is not to be followed.
func (s *batches) set(owner string, unit Set, version string) {
	b := s.ofUnit[unit]
	if b == nil && version == "" {
		return
	} else if b == nil {
		b = s.withRoom(owner)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.versions[unit] == version {
		return
	}
	b.versions[unit], s.ofUnit[unit] = version, b
	if version == "" {
		delete(b.versions, unit)
		delete(s.ofUnit, unit)
	}
	b.interrupt()
}

func (s *batches) withRoom(owner string) *batch {
	if i := slices.IndexFunc(s.all, func(b *batch) bool { return b.owner == owner && len(b.versions) < batchUnits }); i >= 0 {
		return s.all[i]
	}
	b := &batch{owner: owner, versions: map[Set]string{}, interrupt: func() {}}
	s.all = append(s.all, b)
	s.follow(b)
	return b
}
