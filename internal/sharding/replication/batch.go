package replication

import (
	"context"
	"slices"
	"sync"

	"github.com/coppice-dev/coppice/internal/sharding/placement"
)

// batchSets bounds what a change to one set has sent to its owner again.
const batchSets = 128

// batch is some of one owner's sets, which one call waits for.
type batch struct {
	owner string

	mu       sync.Mutex
	versions map[Set]string
	// interrupt ends the call that has the versions as they were.
	interrupt context.CancelFunc
}

// hold returns the sets, and a context that ends when one comes, goes or changes.
func (b *batch) hold(ctx context.Context) (have []held, changed context.Context, stop context.CancelFunc) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for set, version := range b.versions {
		have = append(have, held{set, version})
	}
	changed, b.interrupt = context.WithCancel(ctx)
	return have, changed, b.interrupt
}

// hasMoved reports whether the workspace of one of the sets has left the batch's owner.
func (b *batch) hasMoved(owners placement.Placement) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for set := range b.versions {
		if owners.KnownOwner(set.Cluster) != b.owner {
			return true
		}
	}
	return false
}

// batches belong to one goroutine, which alone writes their versions.
type batches struct {
	all   []*batch
	ofSet map[Set]*batch
	// follow is called once for each new batch.
	follow func(*batch)
}

func newBatches(follow func(*batch)) *batches {
	return &batches{ofSet: map[Set]*batch{}, follow: follow}
}

// track takes an empty version for a set that is not to be followed.
func (s *batches) track(owner string, set Set, version string) {
	b := s.ofSet[set]
	if b == nil && version == "" {
		return
	} else if b == nil {
		b = s.withRoom(owner)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.versions[set] == version {
		return
	}
	b.versions[set], s.ofSet[set] = version, b
	if version == "" {
		delete(b.versions, set)
		delete(s.ofSet, set)
	}
	b.interrupt()
}

func (s *batches) withRoom(owner string) *batch {
	if i := slices.IndexFunc(s.all, func(b *batch) bool { return b.owner == owner && len(b.versions) < batchSets }); i >= 0 {
		return s.all[i]
	}
	b := &batch{owner: owner, versions: map[Set]string{}, interrupt: func() {}}
	s.all = append(s.all, b)
	s.follow(b)
	return b
}
