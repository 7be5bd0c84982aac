// Package mount serves Workspaces that stand for another API server, and ClusterMount, the mount object that needs no controller.
//
// Start with Target in target.go, which tells package apiserver where a request goes and with which credential. mounts.go keeps
// a Workspace's status in step with that, and admission.go says who may make a mount.
package mount
