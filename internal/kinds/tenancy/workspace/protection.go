package workspace

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	// ProtectedAnnotation keeps a Workspace and its ancestors from being deleted, if it is "true".
	ProtectedAnnotation = "coppice.dev/protected"
	// ProtectedBelowAnnotation names one protected descendant, by its path from here. It is on a LogicalCluster and on its Workspace.
	ProtectedBelowAnnotation = "coppice.internal.kcp.io/protected-below"
)

// Protections has the key <parent>/<name> for each Workspace that has a ProtectedPath, and that is its value.
var Protections = kv.Indexes.In("protected")

// ProtectionsIn returns where those of one parent lie.
func ProtectionsIn(id logicalcluster.ID) []kv.Range { return []kv.Range{Protections.In(string(id))} }

// ProtectedPath returns the path, from its parent, of the protected workspace that would go with a Workspace. Most have none.
func ProtectedPath(ws metav1.Object) string {
	if ws.GetAnnotations()[ProtectedAnnotation] == "true" {
		return ws.GetName()
	}
	if below := ws.GetAnnotations()[ProtectedBelowAnnotation]; below != "" {
		return ws.GetName() + ":" + below
	}
	return ""
}

// DescribeProtection says what to do about the protected workspace at a path.
func DescribeProtection(path string) string {
	return fmt.Sprintf("%q is protected: remove the annotation %s from its Workspace first", path, ProtectedAnnotation)
}
