package kv

import "time"

// Stats are figures for monitoring.
type Stats struct {
	Revision      int64
	HistoryBytes  int64
	Subscriptions int
	Cache         CacheStats
	// Commits counts the transactions that have been written, and Conflicts the attempts that a precondition stopped.
	Commits, Conflicts int64
	// CommitTime is what all commits have waited for etcd.
	CommitTime time.Duration
	// UsedBytes and QuotaBytes are etcd's, as of the last compaction or growth. Refusals counts those that found none.
	UsedBytes, QuotaBytes, Refusals int64
	// DamagedReads counts the times that a damaged value has been met.
	DamagedReads int64
}

// Stats returns the current figures.
func (db *DB) Stats() Stats {
	var stats Stats
	stats.Revision, stats.HistoryBytes, stats.Subscriptions = db.broadcaster.stats()
	stats.Cache, stats.DamagedReads = db.cache.stats(), db.damagedReads.Load()
	stats.Commits, stats.Conflicts, stats.CommitTime = db.commits.Load(), db.conflicts.Load(), time.Duration(db.commitTime.Load())
	stats.UsedBytes, stats.QuotaBytes, stats.Refusals = db.space.used.Load(), max(db.space.quota.Load(), 0), db.space.refusals.Load()
	return stats
}
