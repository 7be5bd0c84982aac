// Package catalog knows which APIs a workspace has. Built-in kinds, CRDs and
// bound resources are all entries of it, and look alike to its users.
//
// Start with Catalog.Lookup in catalog.go. names.go decides who gets a name that two APIs want.
package catalog
