package workspace

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Mirror shows a LogicalCluster's state on its Workspace.
func Mirror(ws *tenancy.Workspace, lc *core.LogicalCluster) {
	ws.Spec.URL = strings.TrimSuffix(lc.Status.URL, ws.Spec.Cluster) + lc.Annotations[core.PathAnnotation]
	ws.Status.Initializers, ws.Status.Terminators = lc.Status.Initializers, lc.Status.Terminators
	setPhase(ws, lc.Status.Phase)
	if shard := lc.Annotations[ShardAnnotation]; shard != "" && shard != ws.Annotations[ShardAnnotation] {
		SetShard(ws, shard)
	}
	object.KeepAnnotations(nil, ws, RestoreAnnotation, UndeleteAnnotation)
	object.KeepAnnotations(lc, ws, OwnerAnnotation, ProtectedBelowAnnotation)
	for _, shared := range []string{Initialized, ContentDeleted, Finalized} {
		switch from, to := lc.Status.Conditions.Get(shared), ws.Status.Conditions.Get(shared); {
		case from == nil:
		case to == nil:
			ws.Status.Conditions = append(ws.Status.Conditions, *from)
		default:
			*to = *from
		}
	}
	// Whoever waits for the workspace looks here, and may not be able to look inside.
	if cause := lc.Status.Conditions.Get(BindingsInitialized); cause != nil &&
		slices.Contains(lc.Status.Initializers, BindingsInitializer) {
		ws.Status.Conditions.Get(Initialized).Message += ": " + cause.Message
	}
	if cause := lc.Status.Conditions.Get(ManifestsApplied); cause != nil && slices.Contains(lc.Status.Initializers, ManifestsInitializer) {
		ws.Status.Conditions.Get(Initialized).Message += ": " + cause.Message
	}
}

func setPhase(ws *tenancy.Workspace, phase core.Phase) {
	ws.Status.Phase = phase
	object.Label(ws, PhaseLabel, string(phase))
}

// ReportUnscheduled says why a Workspace has no LogicalCluster yet.
func ReportUnscheduled(ws *tenancy.Workspace, reason string, severity conditions.Severity, message string) {
	setPhase(ws, core.PhaseScheduling)
	ws.Status.Conditions.MarkFalse(Scheduled, reason, severity, message)
}

// UnavailableReason returns the first false condition with which an admin or a controller has taken a Workspace out of service.
func UnavailableReason(ws *tenancy.Workspace) string {
	for _, c := range ws.Status.Conditions {
		if c.Status == metav1.ConditionFalse && strings.HasPrefix(c.Type, "Workspace") &&
			!slices.Contains([]string{Scheduled, Initialized, ContentDeleted}, c.Type) {
			return c.Type
		}
	}
	return ""
}

// SetUnavailable passes a Workspace's UnavailableReason on to its LogicalCluster.
// It is the one state that flows that way, so that it holds for requests by id too.
func SetUnavailable(lc *core.LogicalCluster, reason string) {
	if reason == "" {
		delete(lc.Annotations, UnavailableAnnotation)
	} else {
		object.Annotate(lc, UnavailableAnnotation, reason)
	}
}

// ReportClusterGone lets go of a Workspace whose LogicalCluster is gone, or reports that this was deleted behind its back.
func ReportClusterGone(ws *tenancy.Workspace) {
	object.RemoveFinalizer(ws, Finalizer)
	delete(ws.Annotations, ProtectedBelowAnnotation)
	if object.Terminating(ws) {
		return
	}
	setPhase(ws, core.PhaseUnavailable)
	ws.Status.Conditions.MarkFalse(Initialized, "WorkspaceDisappeared", conditions.SeverityError,
		"The LogicalCluster has been deleted, or its shard has been restored from a backup that lacks it")
}
