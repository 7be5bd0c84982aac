// Package server puts Coppice together. It is the one place that sees every part.
//
// Start with assemble.go, which builds a shard from the bottom up: machinery.go makes what the kinds stand on, kinds.go
// installs them, pipeline.go lists every step of a write in order, replicated.go lists what shards read of each other, and
// bootstrap.go makes the first writes. options.go has the flags, server.go opens the store and the port, and proxy.go is
// the front proxy.
package server
