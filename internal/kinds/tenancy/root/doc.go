// Package root bootstraps the root workspace, and protects the objects in it that every other workspace depends on.
//
// Start with Bootstrap in bootstrap.go. A shard that has joined calls Replicate instead.
package root
