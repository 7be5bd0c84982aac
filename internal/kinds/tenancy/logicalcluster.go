package tenancy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

var inactiveAnnotations = []string{"core.kcp.io/inactive", "internal.kcp.io/inactive"}

func markedInactive(lc *core.LogicalCluster) bool {
	return lc.Annotations[inactiveAnnotations[0]] == "true" || lc.Annotations[inactiveAnnotations[1]] == "true"
}

func (t *Tree) installLogicalClusters() {
	t.lineages = object.Projection(t.clusters.Store, func(lc *core.LogicalCluster) ([]typeID, error) {
		if lc == nil {
			return nil, nil
		}
		return pinnedTypes(lc.Annotations), nil
	})
	kinds.SetStorageHooks(t.env.Registry, t.clusters.Store, object.Hooks[core.LogicalCluster]{
		GracefulDelete: true, OnWrite: t.onClusterWrite, OnDelete: t.onClusterDelete,
	})
	t.installClusterAdmission()
}

// onClusterWrite derives the phase, and all that goes with it, from what is pending.
func (t *Tree) onClusterWrite(tx *kv.Tx, id logicalcluster.ID, old, lc *core.LogicalCluster) error {
	var before core.Phase
	if old != nil {
		before = old.Status.Phase
	} else {
		lc.Status.Initializers, lc.Status.Terminators = lc.Spec.Initializers, lc.Spec.Terminators
		if key, needed := pathKeyOf(lc); needed {
			if err := takePath(tx, key, id); err != nil {
				return err
			}
		}
	}
	shard, err := t.ownShard(&tx.Reader)
	if err != nil {
		return err
	}
	lc.Status.URL = shard.Spec.ExternalURL + "/clusters/" + string(id)
	lc.Status.Phase = phaseOf(lc, before)
	t.reportHooks(tx, lc)

	if before != core.PhaseDeleting {
		object.AddFinalizer(lc, contentFinalizer)
	}
	if lc.Status.Phase != before {
		if err := t.enterPhase(tx, id, before, lc); err != nil {
			return err
		}
	}
	if old == nil {
		return nil
	}
	if err := t.settleTenant(tx, id, old, lc); err != nil {
		return err
	}
	if lc.Status.Phase == core.PhaseDeleting && len(lc.Finalizers) > 0 && !slices.Contains(lc.Finalizers, contentFinalizer) {
		reportFinalizers(&lc.Status.Conditions, "LogicalCluster", lc.Finalizers)
	}
	return t.pushState(tx, id, old, lc)
}

func phaseOf(lc *core.LogicalCluster, before core.Phase) core.Phase {
	switch {
	case object.Terminating(lc) && len(lc.Status.Terminators) > 0 && before != core.PhaseDeleting:
		return core.PhaseTerminating
	case object.Terminating(lc):
		return core.PhaseDeleting
	case len(lc.Status.Initializers) > 0:
		return core.PhaseInitializing
	case markedInactive(lc):
		return core.PhaseInactive
	case lc.Annotations[unavailableAnnotation] != "":
		return core.PhaseUnavailable
	}
	return core.PhaseReady
}

func (t *Tree) enterPhase(tx *kv.Tx, id logicalcluster.ID, before core.Phase, lc *core.LogicalCluster) error {
	if before == core.PhaseInitializing || before == "" {
		if err := shortenOwner(lc); err != nil {
			return err
		}
	}
	switch lc.Status.Phase {
	case core.PhaseReady:
		if before == core.PhaseInitializing {
			return t.requestMaintenance(tx, id)
		}
	case core.PhaseInactive:
		tx.Put(directory.DeactivationKey, nil)
	case core.PhaseDeleting:
		lc.Status.Conditions.MarkFalse(contentDeleted, "SomeResourcesRemain", conditions.SeverityInfo, "The content is being deleted")
		t.deleting.Add(tx, string(id))
	default:
	}
	return nil
}

// shortenOwner drops all but the name once initializers no longer act as the owner. spec.createdBy keeps the rest.
func shortenOwner(lc *core.LogicalCluster) error {
	owner, err := decodeOwner(lc.Annotations)
	if owner != nil && lc.Status.Phase != core.PhaseInitializing {
		object.Annotate(lc, ownerAnnotation, encodeOwner(&core.UserInfo{Username: owner.Username}))
	}
	return err
}

// takePath writes the key through which a new cluster's path resolves.
func takePath(tx *kv.Tx, key kv.Key, id logicalcluster.ID) error {
	if taken, err := tx.Get(key); err != nil {
		return err
	} else if taken != nil {
		return apierrors.NewConflict(directory.Resource.GroupResource(), core.LogicalClusterName,
			fmt.Errorf("the path %s is in use", kv.Paths.Split(key)[0]))
	}
	tx.Put(key, []byte(id))
	return nil
}

// holdsPath reports whether a path's key leads to the cluster.
func holdsPath(tx *kv.Tx, key kv.Key, id logicalcluster.ID) (bool, error) {
	entry, err := tx.Get(key)
	return entry != nil && string(entry.Value) == string(id), err
}

// freePath leaves alone a path that has passed to another cluster.
func freePath(tx *kv.Tx, key kv.Key, id logicalcluster.ID) error {
	held, err := holdsPath(tx, key, id)
	if held {
		tx.Delete(key)
	}
	return err
}

// pathKeyOf reports that the root and homes need no key: their paths spell their ids.
func pathKeyOf(lc *core.LogicalCluster) (key kv.Key, needed bool) {
	path := logicalcluster.Path(lc.Annotations[core.PathAnnotation])
	_, needed = path.Parent()
	return directory.PathKey(path), needed
}

// reportHooks sets the labels, conditions and finalizer that tell of pending initializers and terminators.
func (t *Tree) reportHooks(tx *kv.Tx, lc *core.LogicalCluster) {
	status := &lc.Status
	object.Label(lc, phaseLabel, string(status.Phase))
	for _, kind := range hookKinds {
		maps.DeleteFunc(lc.Labels, func(key, _ string) bool { return strings.HasPrefix(key, kind.labelDomain) })
		for _, hook := range *kind.pending(status) {
			sum := sha256.Sum224([]byte(hook))
			hash := hex.EncodeToString(sum[:])
			const maxKey = 63
			object.Label(lc, (kind.labelDomain + hash)[:maxKey], hash)
		}
	}
	if len(status.Initializers) == 0 {
		status.Conditions.MarkTrue(initialized)
	} else {
		status.Conditions.MarkFalse(initialized, "InitializerExists", conditions.SeverityInfo,
			fmt.Sprintf("Initializers still exist: %v", t.describeHooks(tx, status.Initializers)))
	}
	if len(status.Terminators) > 0 && status.Phase != core.PhaseDeleting {
		object.AddFinalizer(lc, terminatorsFinalizer)
	} else {
		object.RemoveFinalizer(lc, terminatorsFinalizer)
	}
	if status.Phase == core.PhaseTerminating {
		status.Conditions.MarkFalse(contentDeleted, "WaitingForTerminators", conditions.SeverityInfo,
			fmt.Sprintf("Terminators still exist: %v", t.describeHooks(tx, status.Terminators)))
	}
}
