// Package connections connects a service cluster's agent to an export or a SyncTarget, and undoes that.
//
// Start with connect.go. account.go makes the agent's account in the workspace, and manifest.go what runs it in the cluster.
package connections
