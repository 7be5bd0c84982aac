// Package logicalcluster names workspaces in two ways. An ID never changes and is never used again. A Path, such as
// root:org:shop, is a place in the tree, which a later workspace can have too.
//
// Start with ID and ParsePath in logicalcluster.go.
package logicalcluster
