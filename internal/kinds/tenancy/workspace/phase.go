package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// InactiveAnnotations are the two with which kcp takes a LogicalCluster out of service.
var InactiveAnnotations = []string{"core.kcp.io/inactive", "internal.kcp.io/inactive"}

// IsInactive reports whether either of them is set.
func IsInactive(lc *core.LogicalCluster) bool {
	return lc.Annotations[InactiveAnnotations[0]] == "true" || lc.Annotations[InactiveAnnotations[1]] == "true"
}

// PhaseOf returns the phase that follows from what a LogicalCluster waits for. The phase Deleting is never left.
func PhaseOf(lc *core.LogicalCluster, before core.Phase) core.Phase {
	switch {
	case object.Terminating(lc) && len(lc.Status.Terminators) > 0 && before != core.PhaseDeleting:
		return core.PhaseTerminating
	case object.Terminating(lc):
		return core.PhaseDeleting
	case len(lc.Status.Initializers) > 0:
		return core.PhaseInitializing
	case IsInactive(lc):
		return core.PhaseInactive
	case lc.Annotations[UnavailableAnnotation] != "":
		return core.PhaseUnavailable
	}
	return core.PhaseReady
}

// Effect is what the transaction that changes a phase must do besides.
type Effect int

// The effects.
const (
	NoEffect Effect = iota
	// MaintainBindings starts the upkeep of the default bindings, once all initializers have finished.
	MaintainBindings
	// EndWatches ends the open watches that an inactive workspace could be seen through.
	EndWatches
	// DeleteContents starts to empty the workspace.
	DeleteContents
)

// Advance gives a LogicalCluster its phase, and the labels, conditions and finalizers that go with that. old is nil for a new one.
// describe returns the names under which messages list initializers and terminators.
func Advance(old, lc *core.LogicalCluster, describe func([]core.Hook) []string) (Effect, error) {
	var before core.Phase
	if old == nil {
		lc.Status.Initializers, lc.Status.Terminators = lc.Spec.Initializers, lc.Spec.Terminators
	} else {
		before = old.Status.Phase
	}
	phase := PhaseOf(lc, before)
	lc.Status.Phase = phase
	reportPending(lc, describe)
	if before != core.PhaseDeleting {
		object.AddFinalizer(lc, ContentFinalizer)
	} else if len(lc.Finalizers) > 0 && !slices.Contains(lc.Finalizers, ContentFinalizer) {
		reportFinalizers(&lc.Status.Conditions, "LogicalCluster", lc.Finalizers)
	}
	if phase == before {
		return NoEffect, nil
	}
	return enterPhase(lc, before)
}

func enterPhase(lc *core.LogicalCluster, before core.Phase) (Effect, error) {
	if before == core.PhaseInitializing || before == "" {
		if err := shortenOwner(lc); err != nil {
			return NoEffect, err
		}
	}
	switch phase := lc.Status.Phase; {
	case phase == core.PhaseReady && before == core.PhaseInitializing:
		return MaintainBindings, nil
	case phase == core.PhaseInactive:
		return EndWatches, nil
	case phase == core.PhaseDeleting:
		lc.Status.Conditions.MarkFalse(ContentDeleted, "SomeResourcesRemain", conditions.SeverityInfo, "The content is being deleted")
		return DeleteContents, nil
	}
	return NoEffect, nil
}

// reportPending sets the labels, conditions and finalizer that tell of pending initializers and terminators.
func reportPending(lc *core.LogicalCluster, describe func([]core.Hook) []string) {
	status := &lc.Status
	object.Label(lc, PhaseLabel, string(status.Phase))
	for _, kind := range WaitingPhases {
		maps.DeleteFunc(lc.Labels, func(key, _ string) bool { return strings.HasPrefix(key, kind.labelDomain) })
		for _, name := range *kind.Pending(status) {
			sum := sha256.Sum224([]byte(name))
			hash := hex.EncodeToString(sum[:])
			const maxKey = 63
			object.Label(lc, (kind.labelDomain + hash)[:maxKey], hash)
		}
	}
	if len(status.Initializers) == 0 {
		status.Conditions.MarkTrue(Initialized)
	} else {
		status.Conditions.MarkFalse(Initialized, "InitializerExists", conditions.SeverityInfo,
			fmt.Sprintf("Initializers still exist: %v", describe(status.Initializers)))
	}
	if len(status.Terminators) > 0 && status.Phase != core.PhaseDeleting {
		object.AddFinalizer(lc, TerminatorsFinalizer)
	} else {
		object.RemoveFinalizer(lc, TerminatorsFinalizer)
	}
	if status.Phase == core.PhaseTerminating {
		status.Conditions.MarkFalse(ContentDeleted, "WaitingForTerminators", conditions.SeverityInfo,
			fmt.Sprintf("Terminators still exist: %v", describe(status.Terminators)))
	}
}

// RemoveInitializer is for one that the server itself stands behind.
func RemoveInitializer(lc *core.LogicalCluster, done core.Hook) {
	lc.Status.Initializers = slices.DeleteFunc(lc.Status.Initializers, func(hook core.Hook) bool { return hook == done })
}
