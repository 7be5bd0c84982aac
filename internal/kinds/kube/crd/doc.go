// Package crd serves CustomResourceDefinitions, each private to its workspace.
//
// Start with Install in kind.go. source.go turns a CRD into an entry of the catalog.
package crd
