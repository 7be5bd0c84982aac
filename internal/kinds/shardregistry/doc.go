// Package shardregistry is what the root shard does for the others: it registers them, keeps the member list, and reports their health
// in the conditions of their Shard objects.
//
// Start with Registrar in registrar.go. monitor.go probes the shards, and its function assess decides their conditions.
package shardregistry
