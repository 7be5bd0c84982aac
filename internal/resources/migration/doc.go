// Package migration moves the stored objects of CRDs and exports to their storage
// version, and refuses the writes that would undo that or lose what it has not yet moved.
//
// Start with Migrator.Run in run.go. migration.go has the check on writes.
package migration
