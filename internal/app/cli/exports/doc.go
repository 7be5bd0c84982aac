// Package exports turns CRDs into schemas, and publishes those in an APIExport.
//
// Start with Plan in plan.go, which decides what to write. apply.go writes it.
package exports
