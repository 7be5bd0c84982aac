package objects

import (
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/remote"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

const synced = "Synced"

// The reasons for which a target is not available.
const (
	connectionFailed    = "WorkspaceConnectionFailed"
	waitingForWorkspace = "WaitingForWorkspace"
	waitingForNamespace = "WaitingForNamespace"
	waitingForAPI       = "WaitingForAPI"
	applyFailed         = "ManifestApplyFailed"
	notFound            = "NotFound"
	targetTerminating   = "TargetTerminating"
	targetChanged       = "TargetChanged"
	conflictReason      = "Conflict"
	deletionFailed      = "DeletionFailed"
)

// conclude sets the conditions from the outcome of sync, and returns what run does.
func (p *pass) conclude(live *unstructured.Unstructured, drift []string, err error) (settled bool, _ error) {
	if failure, ok := errors.AsType[hostError](err); ok {
		return false, failure.error
	}
	if err != nil {
		reason := fault.ReasonOf(err, connectionFailed)
		if awaited, ok := errors.AsType[*remote.Awaited](err); ok {
			reason = waitingForWorkspace
			if target := p.obj.Status.Target; awaited.Gone && target != nil {
				target.UID = ""
			}
		} else if reason == host.InvalidReference {
			reason = connectionFailed
		}
		return p.fail(reason, err), nil
	}

	reason := "ManifestApplied"
	if !p.obj.Spec.ManagementPolicies.Allow(v1alpha1.Update) {
		reason = "Observed"
	}
	p.report.True(v1alpha1.Available, reason)
	if len(drift) == 0 {
		p.report.TrueWith(synced, "InSync", p.watchNote())
	} else {
		p.report.Warn(synced, "Drifted",
			"These fields differ from the manifest, and the policies do not allow Update: "+strings.Join(drift, ", "))
	}
	if why := unready(live); why != "" {
		p.report.False(v1alpha1.Ready, "TargetNotReady", why)
	} else {
		p.report.True(v1alpha1.Ready, reason)
	}
	return p.watchSettled(), nil
}

// fail sets all conditions, and reports whether an event will tell of the problem's end.
func (p *pass) fail(reason string, err error) (settled bool) {
	switch reason {
	case waitingForWorkspace, waitingForNamespace, waitingForAPI, notFound, targetTerminating: // all in the normal course of things
		p.report.False(v1alpha1.Available, reason, err.Error())
	default:
		p.report.Warn(v1alpha1.Available, reason, err.Error())
	}
	p.report.False(synced, reason, err.Error())
	p.report.False(v1alpha1.Ready, reason, err.Error())
	return reason == targetChanged || (reason == notFound || reason == targetTerminating || reason == conflictReason) && p.watchSettled()
}

// watchSettled is false if another attempt at the watch is worth making soon.
func (p *pass) watchSettled() bool {
	return p.unwatched == nil || apierrors.IsForbidden(p.unwatched) || apierrors.IsMethodNotSupported(p.unwatched)
}

func (p *pass) watchNote() string {
	if p.unwatched == nil {
		return ""
	}
	return fmt.Sprintf("The target cannot be listed and watched (%s), so drift is noticed only by the periodic check",
		apierrors.ReasonForError(p.unwatched))
}

var readyPhases = map[schema.GroupKind]string{
	{Group: "tenancy.kcp.io", Kind: "Workspace"}: "Ready",
	{Group: "apis.kcp.io", Kind: "APIBinding"}:   "Bound",
}

// unready says why a target is not ready by its own account, or returns "".
func unready(live *unstructured.Unstructured) string {
	if wanted, ok := readyPhases[live.GroupVersionKind().GroupKind()]; ok {
		if phase, _, _ := unstructured.NestedString(live.Object, "status", "phase"); phase != wanted {
			return fmt.Sprintf("The %s is in the phase %q, not %s", live.GetKind(), phase, wanted)
		}
		return ""
	}
	conditions, _, _ := unstructured.NestedSlice(live.Object, "status", "conditions") // any other shape is no condition
	for _, item := range conditions {
		condition, _ := item.(map[string]any)
		if condition["type"] != v1alpha1.Ready {
			continue
		}
		if reason, _ := condition["reason"].(string); condition["status"] != "True" {
			return fmt.Sprintf("The target's condition Ready is %v, for the reason %q", condition["status"], reason)
		}
		if observed, ok := condition["observedGeneration"].(int64); ok && observed > 0 && observed < live.GetGeneration() {
			return "The target's condition Ready describes an earlier generation"
		}
	}
	return ""
}
