// Package descriptor describes a served resource in the same terms whatever defines
// it: Go code, a CRD or a binding.
//
// Start with Description and Implementation in descriptor.go.
package descriptor
