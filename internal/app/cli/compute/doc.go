// Package compute has the commands for sync targets: a provider's, which add, drain and remove one, and a tenant's, which places
// its namespaces.
//
// Start with Sync in sync.go. schemas.go and columns.go make the export that tenants bind.
package compute
