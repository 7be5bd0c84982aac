// Package client connects commands to workspaces.
//
// Start with Client in client.go.
package client
