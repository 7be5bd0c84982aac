// Package members holds the controllers of RootShards, Shards and FrontProxies.
//
// Start with Add in controller.go. render.go makes the Deployment and the Service.
package members
