// Package lifecycle serves Workspace and LogicalCluster, and takes a workspace from its creation to its deletion.
//
// Start with onWorkspaceWrite in workspace.go. It schedules a new Workspace, and create.go makes its LogicalCluster. Each write of that
// passes logicalcluster.go, which acts on the phase that workspace.Advance decides. delete.go empties a workspace and lets it go,
// unless protection.go forbids that.
package lifecycle
