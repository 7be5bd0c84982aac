// Package v1alpha1 holds the operator's kinds, which live in a host cluster.
// All but WorkspaceObject have kcp-operator's fields.
//
// Start with members.go, which has RootShard, Shard and FrontProxy.
//
// +groupName=operator.kcp.io
// +kubebuilder:object:generate=true
package v1alpha1
