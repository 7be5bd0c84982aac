// Package authoring holds what the clients that write exports share: the command line and the agent. It needs no server.
//
// Start with SchemaOf in schema.go.
package authoring
