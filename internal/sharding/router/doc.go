// Package router forwards a request to the shard that owns its workspace. Shards and proxies both use it.
//
// Start with Router.Route. The router keeps no index, only a cache of guesses that the shards correct.
package router
