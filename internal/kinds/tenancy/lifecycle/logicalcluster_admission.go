package lifecycle

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

type clusterRequest = admissionchain.Request[core.LogicalCluster]

// keepStructure protects, from system:masters too, the annotations that other keys depend on.
func keepStructure(r *clusterRequest) error {
	if r.Old == nil {
		object.KeepAnnotations(nil, r.New, directory.OwnersAnnotation, directory.ClaimantsAnnotation,
			directory.MemberAnnotation, workspace.ProtectedBelowAnnotation)
	} else {
		object.KeepAnnotations(r.Old, r.New, directory.OwnersAnnotation, directory.ClaimantsAnnotation,
			directory.MemberAnnotation, workspace.ProtectedBelowAnnotation, core.PathAnnotation, workspace.LineageAnnotation)
	}
	return nil
}

func admitCluster(r *clusterRequest) error {
	system := userinfo.IsSystem(r.GetUserInfo())
	switch {
	case r.Old == nil && (!system || r.Cluster.IsSystem() || r.Cluster == "user"):
		return r.Forbid("LogicalCluster cannot be created")
	case r.New == nil && (r.Cluster == logicalcluster.Root || (!system && !r.Old.Spec.DirectlyDeletable)):
		return r.Forbid("LogicalCluster cannot be deleted")
	case r.New == nil && r.Old.Annotations[workspace.ProtectedBelowAnnotation] != "":
		return r.Forbid("%s", workspace.DescribeProtection(r.Old.Annotations[workspace.ProtectedBelowAnnotation]))
	case r.New == nil:
		return nil
	}
	if _, err := workspace.DecodeOwner(r.New.Annotations); err != nil {
		return r.Forbid("the annotation %s must be a user as JSON: %w", workspace.OwnerAnnotation, err)
	}
	if err := refuseIgnored(r); err != nil || system {
		return err
	}
	return admitClusterUpdate(r)
}

// kcpLimitAnnotation is kcp's limit on a workspace's objects.
const kcpLimitAnnotation = "core.kcp.io/max-total-objects"

// refuseIgnored refuses, to system:masters too, what would be stored and have no effect.
func refuseIgnored(r *clusterRequest) error {
	old, next := cmp.Or(r.Old, &core.LogicalCluster{}), r.New
	for key, value := range next.Annotations {
		switch {
		case value == old.Annotations[key]:
		case slices.Contains(workspace.InactiveAnnotations, key) && value != "true" && value != "false":
			return r.Forbid(`the annotation %s must be "true" or "false"`, key)
		case key == workspace.ProtectedAnnotation:
			return r.Forbid("the annotation %s counts only on the Workspace, in the parent", key)
		case key == kcpLimitAnnotation:
			return r.Forbid("the annotation %s sets no limit here: use %sobjects", key, directory.LimitPrefix)
		}
	}
	switch owner := next.Spec.Owner; {
	case r.Old != nil && !slices.Equal(next.Spec.Initializers, old.Spec.Initializers):
		return r.Forbid("spec.initializers is immutable")
	case r.Old != nil && !slices.Equal(next.Spec.Terminators, old.Spec.Terminators):
		return r.Forbid("spec.terminators is immutable")
	case owner == nil || equality.Semantic.DeepEqual(owner, old.Spec.Owner):
	case owner.APIVersion != tenancy.SchemeGroupVersion.String() || owner.Resource != "workspaces" || owner.Namespace != "":
		return r.Forbid("spec.owner can only be a Workspace")
	}
	return nil
}

func admitClusterUpdate(r *clusterRequest) error {
	old, next := r.Old, r.New
	switch {
	case !equality.Semantic.DeepEqual(next.Spec, old.Spec):
		return r.Forbid("spec is immutable")
	case next.Annotations[directory.RequiredGroupsAnnotation] != old.Annotations[directory.RequiredGroupsAnnotation] &&
		!userinfo.In(r.GetUserInfo(), userinfo.Admins):
		return r.Forbid("only %s and %s can change the annotation %s", userinfo.Masters,
			userinfo.Admins, directory.RequiredGroupsAnnotation)
	case workspace.IsInactive(next) && !workspace.IsInactive(old) && old.Status.Phase != core.PhaseReady:
		return r.Forbid("only a Ready cluster can be marked inactive, and this one is %s", old.Status.Phase)
	case next.Status.Phase != old.Status.Phase && next.Status.Phase != workspace.PhaseOf(next, old.Status.Phase):
		return r.Forbid("cannot transition from %q to %q: the phase follows from status.initializers, status.terminators and deletion",
			old.Status.Phase, next.Status.Phase)
	}
	for _, kind := range workspace.WaitingPhases {
		before, after := *kind.Pending(&old.Status), *kind.Pending(&next.Status)
		if slices.ContainsFunc(after, func(name core.Hook) bool { return !slices.Contains(before, name) }) {
			return r.Forbid("status.%ss must not grow", kind.Controller)
		}
		if !slices.Equal(before, after) && old.Status.Phase != kind.Phase {
			return r.Forbid("status.%ss can only change in the phase %s", kind.Controller, kind.Phase)
		}
	}
	return nil
}
