// Package cli holds the commands, their flags and their output. What they do is in the packages below it.
//
// Start with newRoot in cli.go, which lists the commands. Each has a file, and session.go gives it a client.
package cli
