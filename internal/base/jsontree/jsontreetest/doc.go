// Package jsontreetest makes objects for tests that compare a fast path with a library.
//
// Start with variants.go.
package jsontreetest
