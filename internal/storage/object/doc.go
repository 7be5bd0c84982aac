// Package object stores Kubernetes objects in package kv. Every write, by a client or by the server, runs the same
// pipeline of checks, hooks, indexes and observers inside its transaction.
//
// Start with Pipeline in pipeline.go, and write.go, which runs it. typed.go is how the server itself reads and writes a
// kind. The files storage*.go implement Kubernetes' storage.Interface, through which clients do, and ref.go says which key
// an object has.
package object
