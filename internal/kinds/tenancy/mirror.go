package tenancy

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// mirror shows a LogicalCluster's state on its Workspace.
func mirror(ws *tenancy.Workspace, lc *core.LogicalCluster) {
	ws.Spec.URL = strings.TrimSuffix(lc.Status.URL, ws.Spec.Cluster) + lc.Annotations[core.PathAnnotation]
	ws.Status.Phase, ws.Status.Initializers, ws.Status.Terminators = lc.Status.Phase, lc.Status.Initializers, lc.Status.Terminators
	object.Label(ws, phaseLabel, string(lc.Status.Phase))
	object.KeepAnnotations(lc, ws, ownerAnnotation)
	for _, shared := range []string{initialized, contentDeleted, finalized} {
		switch from, to := lc.Status.Conditions.Get(shared), ws.Status.Conditions.Get(shared); {
		case from == nil:
		case to == nil:
			ws.Status.Conditions = append(ws.Status.Conditions, *from)
		default:
			*to = *from
		}
	}
	// Whoever waits for the workspace looks here, and may not be able to look inside.
	if cause := lc.Status.Conditions.Get(bindingsInitialized); cause != nil && slices.Contains(lc.Status.Initializers, bindingsHook) {
		ws.Status.Conditions.Get(initialized).Message += ": " + cause.Message
	}
	if cause := lc.Status.Conditions.Get(manifestsApplied); cause != nil && slices.Contains(lc.Status.Initializers, manifestsHook) {
		ws.Status.Conditions.Get(initialized).Message += ": " + cause.Message
	}
}

// pullState mirrors the LogicalCluster as this transaction has left it.
func (t *Tree) pullState(tx *kv.Tx, ws *tenancy.Workspace) error {
	lc, err := t.logicalCluster(&tx.Reader, idOf(ws))
	if lc != nil {
		mirror(ws, lc)
	}
	return err
}

// pushState carries a change of a LogicalCluster to its Workspace.
func (t *Tree) pushState(tx *kv.Tx, id logicalcluster.ID, old, lc *core.LogicalCluster) error {
	if equality.Semantic.DeepEqual(old.Status, lc.Status) {
		return nil
	}
	return t.editOwner(tx, id, lc, func(ws *tenancy.Workspace) { mirror(ws, lc) })
}

// editOwner changes the Workspace that stands for a cluster, if there is one.
func (t *Tree) editOwner(tx *kv.Tx, id logicalcluster.ID, lc *core.LogicalCluster, change func(*tenancy.Workspace)) error {
	owner := lc.Spec.Owner
	if owner == nil {
		return nil
	}
	if t.isLinked(lc) {
		t.tellParent(tx, id, owner)
		return nil
	}
	if tx.Writing(t.workspaces.Key(logicalcluster.ID(owner.Cluster), "", owner.Name)) {
		return nil // that write has caused this one, and takes over the state afterwards
	}
	ws, err := t.workspaces.Get(&tx.Reader, logicalcluster.ID(owner.Cluster), "", owner.Name)
	if err != nil || ws == nil || idOf(ws) != id {
		return err
	}
	change(ws)
	return t.workspaces.Put(tx, logicalcluster.ID(owner.Cluster), ws)
}

// ailment returns the first false condition with which an admin or a controller has taken a Workspace out of service.
func ailment(ws *tenancy.Workspace) string {
	for _, c := range ws.Status.Conditions {
		if c.Status == metav1.ConditionFalse && strings.HasPrefix(c.Type, "Workspace") &&
			!slices.Contains([]string{scheduled, initialized, contentDeleted}, c.Type) {
			return c.Type
		}
	}
	return ""
}

// passOnAvailability is the one state that flows from a Workspace to its LogicalCluster, so that it holds by id too.
func (t *Tree) passOnAvailability(tx *kv.Tx, old, ws *tenancy.Workspace) error {
	cause := ailment(ws)
	if old == nil || cause == ailment(old) {
		return nil
	}
	if err := t.setAilment(tx, idOf(ws), cause); err != nil {
		return err
	}
	return t.pullState(tx, ws)
}

func (t *Tree) setAilment(tx *kv.Tx, id logicalcluster.ID, cause string) error {
	return t.clusters.Edit(tx, id, func(lc *core.LogicalCluster) error {
		object.Annotate(lc, unavailableAnnotation, cause)
		if cause == "" {
			delete(lc.Annotations, unavailableAnnotation)
		}
		return nil
	})
}

// outlive lets go of a Workspace whose LogicalCluster is gone, or reports that this was deleted behind its back.
func outlive(ws *tenancy.Workspace) {
	object.RemoveFinalizer(ws, workspaceFinalizer)
	if object.Terminating(ws) {
		return
	}
	ws.Status.Phase = core.PhaseUnavailable
	object.Label(ws, phaseLabel, string(ws.Status.Phase))
	ws.Status.Conditions.MarkFalse(initialized, "WorkspaceDisappeared", conditions.SeverityError, "The LogicalCluster has been deleted")
}
