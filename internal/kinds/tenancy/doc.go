// Package tenancy holds the packages that look after the tree of workspaces.
//
// A workspace is two objects. Its LogicalCluster lies inside it and holds its state. The Workspace in its parent mirrors that state:
// in the same transaction, or through calls if the two are on different shards.
//
//   - lifecycle creates and deletes workspaces.
//   - initialcontent is what a new workspace contains, and manifests the part of that which a type spells out.
//   - workspace has the metadata, phases and conditions that all the others share.
//   - workspacetype serves WorkspaceTypes, and follows what they extend.
//   - scheduling serves Shards, and chooses one for a new workspace.
//   - crossshard is the protocol between the shard of a parent and that of its child.
//   - home makes users' home workspaces, and root bootstraps the root workspace.
//   - virtual serves the virtual workspaces of initializers and terminators.
//
// Start with lifecycle. The file internal/app/server/tenancy.go puts the packages together.
package tenancy
