// Package backups fetches a shard's backup for the commands, and shows how far they have got with one.
//
// Start with Open in open.go.
package backups
