package crossshard

import (
	"slices"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// syncRequest says what a Workspace wants of its LogicalCluster.
type syncRequest struct {
	ID    logicalcluster.ID        `json:"id"`
	Owner core.LogicalClusterOwner `json:"owner"`
	// Template is set until the child's shard has confirmed that the cluster exists.
	Template    *workspace.Template `json:"blueprint,omitempty"`
	Unavailable string              `json:"ailment,omitempty"`
	Delete      bool                `json:"delete,omitempty"`
	// Workspace comes with Delete, to be kept with the content.
	Workspace *tenancy.Workspace `json:"workspace,omitempty"`
	// Tenant is the parent's.
	Tenant logicalcluster.ID `json:"tenant,omitempty"`
}

// syncResponse has no Cluster if there is none with the request's owner.
type syncResponse struct {
	Cluster *core.LogicalCluster `json:"cluster,omitempty"`
	// Blocked says why it could not be made.
	Blocked string `json:"obstacle,omitempty"`
}

// notification asks a parent's shard for another sync request.
type notification struct {
	ID     logicalcluster.ID `json:"id"`
	Parent logicalcluster.ID `json:"parent"`
	Name   string            `json:"name"`
}

var (
	syncMethod = rpc.Method[syncRequest, syncResponse]{Name: "order"}
	// notifyMethod answers whether a Workspace stands for the cluster.
	notifyMethod = rpc.Method[notification, bool]{Name: "notice"}
)

func isUnconfirmed(ws *tenancy.Workspace) bool { return ws.Status.Phase == core.PhaseScheduling }

// needsSync reports whether a write of a Workspace has news for its LogicalCluster.
func needsSync(old, ws *tenancy.Workspace) bool {
	released := workspace.IsReleased(ws) && !workspace.IsReleased(old)
	return released || workspace.UnavailableReason(ws) != workspace.UnavailableReason(old)
}

// nextRequest returns what the parent's shard sends. It depends on no earlier request, so any of those may have been lost.
func nextRequest(parent *directory.Info, ws *tenancy.Workspace) syncRequest {
	request := syncRequest{
		ID: workspace.IDOf(ws), Owner: workspace.ReferenceTo(parent.ID, ws), Tenant: parent.Tenant,
		Unavailable: workspace.UnavailableReason(ws), Delete: workspace.IsReleased(ws),
	}
	if request.Delete {
		request.Workspace = ws
	}
	if isUnconfirmed(ws) {
		request.Template = new(workspace.TemplateOf(parent, ws))
	}
	return request
}

// mayCreate reports whether a tombstone can matter to the request.
func (r syncRequest) mayCreate() bool { return r.Template != nil && !r.Delete }

// needsTombstone reports a deletion that an earlier request to create may still arrive after.
func (r syncRequest) needsTombstone() bool { return r.Template != nil && r.Delete }

// action is what the child's shard does with a request.
type action int

const (
	doNothing action = iota
	createCluster
	updateCluster
	deleteCluster
)

// decide takes the LogicalCluster that has the request's id, or nil. For updateCluster, it has changed that as it is to be stored.
func decide(request syncRequest, lc *core.LogicalCluster, hasTombstone bool) action {
	switch owned := workspace.IsOwnedBy(lc, request.Owner.UID); {
	case !owned && request.mayCreate() && !hasTombstone:
		return createCluster
	case !owned:
		return doNothing
	case request.Delete:
		return deleteCluster
	}
	newTenant := workspace.InheritTenant(lc, request.Tenant)
	if !newTenant && lc.Annotations[workspace.UnavailableAnnotation] == request.Unavailable {
		return doNothing
	}
	workspace.SetUnavailable(lc, request.Unavailable)
	return updateCluster
}

// respond takes the LogicalCluster that has the request's id once that has been handled, or nil.
func respond(request syncRequest, lc *core.LogicalCluster, blocked string) syncResponse {
	if !workspace.IsOwnedBy(lc, request.Owner.UID) {
		lc = nil
	}
	return syncResponse{Cluster: lc, Blocked: blocked}
}

// pathChange is what becomes of the key through which a workspace's path resolves.
type pathChange int

const (
	keepPath pathChange = iota
	restorePath
	releasePath
)

// applyResponse shows a response on the Workspace as it is now. It ignores one to a request that was made from another version.
func applyResponse(ws *tenancy.Workspace, askedAt string, response syncResponse) pathChange {
	switch {
	case ws.ResourceVersion != askedAt:
	case response.Cluster != nil:
		ws.Status.Conditions.MarkTrue(workspace.Scheduled)
		workspace.Mirror(ws, response.Cluster)
		if !slices.Contains(ws.Finalizers, workspace.Finalizer) && !object.Terminating(ws) {
			// It had been given up with its shard, which has returned or has been restored.
			ws.Finalizers = append(ws.Finalizers, workspace.Finalizer)
			return restorePath
		}
	case response.Blocked != "" && ws.Annotations[workspace.UndeleteAnnotation] != "":
		ws.Status.Conditions.MarkFalse(workspace.Scheduled, "Undeleting", conditions.SeverityInfo, response.Blocked)
	case response.Blocked != "":
		ws.Status.Conditions.MarkFalse(workspace.Scheduled, "Unschedulable", conditions.SeverityError,
			"The shard cannot take the workspace: "+response.Blocked)
	default:
		workspace.ReportClusterGone(ws)
		return releasePath
	}
	return keepPath
}

const (
	// linkedCondition is false on a LogicalCluster that its parent has forgotten.
	linkedCondition = "WorkspaceLinked"
	orphanLabel     = "internal.tenancy.kcp.io/orphaned"
)

// applyRecognition shows on a LogicalCluster whether its parent knows it, and returns keepPath if that is no news.
// An orphan is kept, since only a request deletes a cluster. But it loses its path, since the parent may give the name to another.
func applyRecognition(lc *core.LogicalCluster, known bool) pathChange {
	wasKnown := lc.Status.Conditions.Get(linkedCondition) == nil
	switch {
	case known == wasKnown:
		return keepPath
	case known:
		delete(lc.Labels, orphanLabel)
		lc.Status.Conditions = slices.DeleteFunc(lc.Status.Conditions,
			func(c conditions.Condition) bool { return c.Type == linkedCondition })
		return restorePath
	}
	object.Label(lc, orphanLabel, "true")
	lc.Status.Conditions.MarkFalse(linkedCondition, "Orphaned", conditions.SeverityWarning,
		"No Workspace stands for this cluster, as after a restore of its parent's shard. It is kept until an admin deletes it")
	return releasePath
}
