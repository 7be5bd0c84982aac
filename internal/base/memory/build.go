package memory

import (
	"os"
	"runtime/debug"
)

const (
	// leastBuild is the size below which a structure is built quickly enough as it is.
	leastBuild = 32 << 20
	// buildPercent is the collector's pace meanwhile. With less often, the garbage would leave holes all over the structure.
	buildPercent = 200
)

// PrepareBuild readies the heap for the building of a search tree of about that many bytes, until done is called.
// It is for the start of a process, before Govern.
func PrepareBuild(bytes int64) (done func()) {
	if bytes < leastBuild {
		return func() {}
	}
	peak := min(bytes+bytes*buildPercent/100, fairShare())
	smallPages := useHugePages(peak)
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return smallPages
	}
	limit := debug.SetMemoryLimit(ceiling())
	percent := debug.SetGCPercent(max(int(100*(peak-bytes)/bytes), 100))
	return func() {
		smallPages()
		debug.SetGCPercent(percent)
		debug.SetMemoryLimit(limit)
	}
}
