// Package virtual serves the virtual workspaces of initializers and terminators. At one URL, the controller of a WorkspaceType
// sees the workspaces that are waiting for it, and works inside them.
//
// Start with Enter in workspace.go.
package virtual
