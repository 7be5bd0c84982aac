// Package testkit is what this project's own tests share: a client that shows
// exactly what went over the wire, waiting for conditions, and real programs.
//
// Start with Client in client.go. process.go starts a server in a process of its own.
package testkit
