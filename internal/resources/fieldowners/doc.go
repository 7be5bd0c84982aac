// Package fieldowners keeps managedFields for the commonest writes with less work than Kubernetes' field manager, whose
// results it gives. It hands every other write to that manager.
//
// Start with manager.go.
package fieldowners
