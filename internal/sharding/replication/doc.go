// Package replication lets a shard read the few objects of other shards that its own workspaces depend on. What they use for
// long, it copies into its store and keeps up to date, so that they work while the owner is down.
//
// Keys are copied in replication sets, such as one export with its schemas. Start with Set and Replicator in replicator.go.
// keep.go fetches and writes a copy, follow.go keeps it up to date, drop.go removes it after its last user, and serve.go is the
// owner's side. The member list is one such set (member_list.go).
package replication
