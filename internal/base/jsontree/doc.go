// Package jsontree reads, writes and inspects the maps and slices in which Kubernetes holds an object that has no Go type.
// It does what the libraries do, without reflection, for the input that is common. All other input is left to them.
//
// Start with decode.go.
package jsontree
