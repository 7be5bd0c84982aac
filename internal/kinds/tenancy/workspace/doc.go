// Package workspace has what all parts of tenancy know about one workspace: its metadata, its phase and conditions, and its path.
//
// Start with Advance in phase.go, which derives the state of a LogicalCluster, and Mirror in mirror.go, which shows that on its Workspace.
// Both only change the objects that they are given. The package lifecycle stores the results.
package workspace
