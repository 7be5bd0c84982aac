// Package customresource serves resources that a schema defines: those of CRDs, of
// bindings, and the kcp.io kinds. Each distinct definition is compiled once.
//
// Start with Compiler in compiler.go. definition.go is what it compiles, and endpoints.go what it makes.
package customresource
