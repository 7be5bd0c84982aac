// Package crossshard links a Workspace to a LogicalCluster that is on another shard.
//
// The parent's shard sends sync requests, which can be repeated, and mirrors each response. The child's shard only ever notifies
// the parent's, to get another request. Each side records a job with its change, so a crash of either loses nothing.
//
// Start with protocol.go, which has the messages and all decisions. parent.go and child.go act on those, and restore.go
// finds out when a shard has gone back to earlier data.
package crossshard
