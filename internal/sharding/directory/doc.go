// Package directory answers, from the cache, what every request must know about its workspace: where a path leads, and the
// state of the LogicalCluster there.
//
// Start with Directory.Get in directory.go and Directory.Resolve in path.go. locator.go follows a path from shard to shard, and
// tenant.go says which tenant a workspace belongs to.
package directory
