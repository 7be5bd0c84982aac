// Package workspacetype serves the kind WorkspaceType, and finds the lineage of a type: the type with all that it extends.
//
// Start with Types.Resolve in resolve.go. defaults.go has the types that every root has, limits.go says which types may be parent
// and child, and admission.go what a type may contain.
package workspacetype
