// Package kinds is the top of the folder of all that the server serves. Below it, kube has the kinds of Kubernetes,
// tenancy has workspaces and their types, apiexport has exports and bindings, topology has endpoint slices and partitions,
// and shardregistry has the root shard register and watch the others. This package itself has the Registry to which
// each of them adds its resources and hooks.
//
// Start with Registry in registry.go, and then with kube/coordination, the smallest kind.
package kinds
