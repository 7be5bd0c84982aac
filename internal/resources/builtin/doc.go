// Package builtin serves the kinds that are written in Go, such as ConfigMap.
// A Kind says what is particular to one; the upstream registry does the rest.
//
// Start with Kind in kind.go.
package builtin
