// Package rpc is how the members of an installation know, reach and verify each other: JSON over mutual TLS, at Path.
//
// Start with Method in method.go, which declares, serves and calls one procedure. Peers holds the connections (transport.go)
// and the member list (member_list.go), and verifies who is calling (caller.go).
package rpc
