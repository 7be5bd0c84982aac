package memory

import (
	"context"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// leastHeadroom is garbage that may gather between collections, however small the heap.
	// With Go's default, which is the size of the live heap, a small server collects all the time.
	leastHeadroom = 64 << 20
	// The process is at rest if it has allocated less than restBytes, or one part in restParts of the live heap, in restTime.
	restBytes, restParts, restTime = 2 << 20, 256, 2 * time.Second
	// A rest is worth a collection after leastGarbage, or an eighth of the live heap, has been allocated.
	leastGarbage = 8 << 20
	// While a rest lasts, its collections are this many times as far apart as they are long.
	restSpacing = 100
)

// Govern gives the collector room while the process is busy, and returns that room to the
// system when it comes to rest. It keeps below the cgroup's limit. It ends with ctx, or at once if GOGC or GOMEMLIMIT is set.
func Govern(ctx context.Context) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	debug.SetMemoryLimit(ceiling())
	if os.Getenv("GOGC") != "" {
		return
	}
	defer pace(100, math.MaxInt64)
	ticker := time.NewTicker(restTime)
	defer ticker.Stop()
	var previous, rested usage
	var notBefore time.Time
	collected := nextCollection()
	for {
		select {
		case <-ctx.Done():
			return
		case <-collected:
			collected = nextCollection()
			if now := measure(); now.cycles > rested.cycles {
				pace(int(100*now.headroom()/max(now.live, leastGarbage)), math.MaxInt64)
				notBefore = time.Time{}
			}
		case <-ticker.C:
			now := measure()
			if now.allocated-previous.allocated >= max(restBytes, now.live/restParts) {
				notBefore = time.Time{}
			} else if now.allocated-rested.allocated > max(leastGarbage, now.live/8) && time.Now().After(notBefore) {
				began := time.Now()
				rested = rest()
				now, notBefore = rested, time.Now().Add(restSpacing*time.Since(began))
			}
			previous = now
		}
	}
}

// rest leaves the next collection to a limit. Under a percentage, the runtime would also
// collect every two minutes, which with 100,000 tenants is most of the CPU at rest.
func rest() usage {
	debug.FreeOSMemory()
	now := measure()
	pace(-1, int64(now.held+now.headroom())) //nolint:gosec // These are sizes of memory.
	return now
}

func pace(percent int, limit int64) {
	debug.SetGCPercent(percent)
	debug.SetMemoryLimit(min(limit, ceiling()))
}

// nextCollection returns a channel that is closed after one.
func nextCollection() <-chan struct{} {
	done := make(chan struct{})
	runtime.AddCleanup(new(*int), func(done chan struct{}) { close(done) }, done)
	return done
}

// usage is in bytes, but for the count of collections.
type usage struct{ live, allocated, held, cycles uint64 }

// headroom grows faster than Go's default, since a large heap is mostly etcd's index, which is slow to mark.
// On a machine that is small for the heap it is less.
func (u usage) headroom() uint64 {
	share := uint64(fairShare()) //nolint:gosec // It is a size of memory.
	return leastHeadroom + min(u.live*3/2, max(share-min(share, u.live), u.live/2))
}

func measure() usage {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/cycles/total:gc-cycles"},
		{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(samples)
	value := func(i int) uint64 { return samples[i].Value.Uint64() }
	return usage{live: value(0), allocated: value(1), cycles: value(2), held: value(3) - value(4)}
}
