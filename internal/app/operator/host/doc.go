// Package host is what the operator's controllers share on the side of the host cluster.
//
// Start with NewController in controller.go.
package host
