package memory

import (
	"math"
	"runtime/debug"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// allowed is the limit of the process's cgroup, or of GOMEMLIMIT if that is lower.
var allowed = sync.OnceValue(func() int64 {
	limit, err := memlimit.FromCgroup()
	if err != nil { // there is no limit, or there are no cgroups
		limit = math.MaxInt64
	}
	return min(int64(min(limit, math.MaxInt64)), debug.SetMemoryLimit(-1))
})

// Part returns the size for a pool that would like that many bytes: at most a sixth of what the process may use.
func Part(wanted int64) int64 { return min(wanted, max(allowed()/6>>20, 1)<<20) }

// ceiling is where the collector works hard. It leaves room for what Go does not count, such as the pages of etcd's file that are in use.
func ceiling() int64 {
	if allowed() == math.MaxInt64 {
		return math.MaxInt64
	}
	return allowed() / 5 * 4
}

// fairShare is what the heap takes at most merely to be collected less often. The rest is for etcd's file, and for other programs.
var fairShare = sync.OnceValue(func() int64 {
	machine, err := memlimit.FromSystem()
	if err != nil { // the system does not say
		machine = math.MaxInt64
	}
	return min(int64(min(machine, math.MaxInt64))/2, ceiling())
})
