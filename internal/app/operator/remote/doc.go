// Package remote reaches an installation of Coppice or kcp as any client would.
//
// Start with Connections in connections.go.
package remote
