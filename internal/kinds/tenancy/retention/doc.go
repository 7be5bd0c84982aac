// Package retention keeps the content of deleted workspaces for a while, and brings it back.
//
// The content stays on the workspace's own shard, with a record of the deletion. The parent's shard finds it by asking all.
// Start with Begin in keep.go. api.go answers the parent's admin, undelete.go does the work, and purge.go forgets.
package retention
