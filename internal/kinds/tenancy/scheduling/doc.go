// Package scheduling serves the kind Shard, and chooses the shard of a new workspace.
//
// Start with Pick in place.go. room.go holds shards to their limits, with the count that census.go keeps. shards.go reads and
// registers Shards, and removal.go refuses to delete one that holds workspaces.
package scheduling
