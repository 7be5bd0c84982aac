// Package workloads places tenants' namespaces on providers' clusters. It serves SyncTarget, Location and Placement.
//
// The one thing that it decides is a Namespace's assignment. Package syncview shows each target what is assigned to it, and the
// agent does the rest. A provider's SyncTargets and Locations are its fleet, which other shards read as one replication set.
//
// Start with choose in choose.go, and then namespace.go, which acts on that. Each kind has a file of its name.
package workloads
