// Package cachedresource serves ClusterCachedResources and their endpoint slices, with which a provider shows its own objects,
// read-only, in every consumer.
//
// Start with resource.go. slice.go joins a cached resource to an export, whose published form then says what it shows, and
// object.Mirror reads that for a consumer. size.go bounds what other shards copy, and view.go is the replication view.
package cachedresource
