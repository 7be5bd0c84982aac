// Package crdtypes holds the server's own Go type for
// CustomResourceDefinition. It has the upstream type's wire form, but shares its
// printer columns with APIResourceSchema, so that they can gain fields that
// Kubernetes lacks.
//
// Start with types.go. upstream.go converts to and from the upstream type.
//
// +kubebuilder:object:generate=true
package crdtypes
