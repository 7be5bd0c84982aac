package workspace

import (
	"slices"
	"strings"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// IsReleased reports whether a Workspace, which may be nil, is being deleted, is not protected, and has no finalizer but the server's.
// Only then is its LogicalCluster deleted.
func IsReleased(ws *tenancy.Workspace) bool {
	return ws != nil && object.Terminating(ws) && len(otherFinalizers(ws)) == 0 && ProtectedPath(ws) == ""
}

func otherFinalizers(ws *tenancy.Workspace) []string {
	return slices.DeleteFunc(slices.Clone(ws.Finalizers), func(f string) bool { return f == Finalizer })
}

// ReportFinalizers has a Workspace that is being deleted say what holds it.
func ReportFinalizers(ws *tenancy.Workspace) {
	if path := ProtectedPath(ws); path != "" {
		ws.Status.Conditions.MarkFalse(Finalized, "Protected", conditions.SeverityWarning, "The workspace "+DescribeProtection(path))
		return
	}
	if others := otherFinalizers(ws); len(others) > 0 {
		reportFinalizers(&ws.Status.Conditions, "Workspace", others)
		return
	}
	ws.Status.Conditions = slices.DeleteFunc(ws.Status.Conditions, func(c conditions.Condition) bool { return c.Type == Finalized })
}

func reportFinalizers(status *conditions.Conditions, kind string, finalizers []string) {
	status.MarkFalse(Finalized, "SomeFinalizersRemain", conditions.SeverityInfo,
		"The "+kind+" has finalizers remaining: "+strings.Join(finalizers, ", "))
}
