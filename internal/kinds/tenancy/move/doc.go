// Package move takes a workspace to another shard while it serves.
//
// The source drives. It copies the workspace under a seal, sends what has changed since, and compares hashes. It then freezes
// the workspace, sends the last changes, and commits with one transaction in its own store. Until that it may give up at any time.
// After it the destination is the owner, and the source only repeats the handover until that is confirmed, and then erases its copy.
//
// Start with outbound.go and copy.go, which are the source. inbound.go is the destination. migration.go serves
// LogicalClusterMigration, which only asks the source to begin, and reports on it.
package move
