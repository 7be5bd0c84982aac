// Package schemadiff finds what a new definition of a resource breaks.
//
// Start with Breaking in schemadiff.go.
package schemadiff
