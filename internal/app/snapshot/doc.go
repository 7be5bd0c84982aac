// Package snapshot saves a tree of workspaces to a file, and restores or clones one, as a client of the server.
//
// Start with file.go, which is the format. take.go and backup.go fill it. restore.go writes a file in, in the order that it needs, with the
// changes that rewrite.go makes for the new place. yaml.go writes manifests.
package snapshot
