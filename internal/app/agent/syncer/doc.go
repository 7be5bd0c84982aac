// Package syncer keeps a copy in the service cluster of each original that an export's consumers have.
//
// Watches only say when to look. A pass over one original reads all that it needs from the servers, so it never acts on a
// stale cache, and the agent holds no tenant's content. A tenant has one pass at a time, so its passes need no locks.
//
// Start with run in pass.go. engine.go starts the passes, and remove.go has all that deletes a copy.
// The files named placed have what a sync target does differently.
package syncer
