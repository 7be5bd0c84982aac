// Package placement answers one question: which shard owns a workspace.
//
// Start with the Placement interface. ByID is its implementation, which reads the shard from the workspace's id.
package placement
