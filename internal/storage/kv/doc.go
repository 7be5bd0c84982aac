// Package kv is the store: a transactional key space on etcd, with one watch that it fans out and a cache that the watch keeps
// true. It knows nothing of HTTP, and never decodes an object.
//
// Start with these files:
//   - db.go opens a DB on an Engine (engine.go), and key.go says how keys are made.
//   - reader.go reads. tx.go, update.go and commit.go write: each read of a transaction becomes a precondition of its commit.
//   - engine_watch.go feeds the broadcaster (broadcaster.go), which drops cache entries, keeps the history and serves subscriptions.
//   - pack_engine.go keeps the initial content of each workspace in one key, and compress.go makes that and the kcp.io kinds small.
//   - projection.go caches what a function makes of some keys, until they change.
//
// The other files look after the store: its space (space.go, reclaim.go), its leader (leader.go), and its backups (dump.go,
// restore.go).
package kv
