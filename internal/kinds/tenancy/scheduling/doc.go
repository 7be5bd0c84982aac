// Package scheduling serves the kind Shard, and chooses the shard of a new workspace.
//
// Start with Place in place.go. shards.go reads and registers Shards, and removal.go refuses to delete one that holds workspaces.
package scheduling
