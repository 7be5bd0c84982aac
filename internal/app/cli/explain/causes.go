package explain

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
)

// remedies are by the reason of a false condition, or else by its type.
var remedies = map[string]string{
	workspace.Scheduled: "A server admin can see the shards with coppice status. spec.location must select one that takes workspaces.",
	"InitializerExists": "Each initializer is a controller of the workspace's type. Check that it runs: it removes its name when done.",
	"WaitingForTerminators": "Each terminator is a controller of the workspace's type. " +
		"Check that it runs: it removes its name when done.",
	"SomeResourcesRemain": "A finalizer is removed by its controller, so check that this runs. " +
		"Removing one by hand skips that controller's clean-up.",
	"SomeFinalizersRemain": "A finalizer is removed by its controller, so check that this runs. " +
		"Removing one by hand skips that controller's clean-up.",
	"ContentDeletionFailed":       "A server admin can find damaged objects with coppice check.",
	"Protected":                   "Remove the protection from the workspace that is named, and the deletion goes on.",
	"WorkspaceDisappeared":        "Restore its shard from a newer backup, or delete the Workspace.",
	workspace.BindingsInitialized: "The workspace's type binds these APIs. Check that their exports exist, with kubectl get apibindings.",
	workspace.BindingsReconciled:  "The workspace's type binds these APIs. Check that their exports exist, with kubectl get apibindings.",
	workspace.ManifestsApplied:    "The owner of the workspace's type has to mend its manifests.",
}

// Of explains a workspace by its own two objects, of which one may be nil.
func Of(path logicalcluster.Path, outside *tenancy.Workspace, inside *core.LogicalCluster) *Explanation {
	e := &Explanation{Path: path}
	var all conditions.Conditions
	note := func(meta *metav1.ObjectMeta, phase core.Phase, own conditions.Conditions) {
		e.Phase, e.Since, all = phase, meta.CreationTimestamp.Time, append(all, own...)
		if meta.DeletionTimestamp != nil {
			e.Since = meta.DeletionTimestamp.Time
			if phase != core.PhaseDeleting {
				e.Phase = core.PhaseTerminating
			}
		}
	}
	if inside != nil {
		note(&inside.ObjectMeta, inside.Status.Phase, inside.Status.Conditions)
	}
	if outside != nil && (inside == nil || outside.DeletionTimestamp != nil && inside.DeletionTimestamp == nil) {
		note(&outside.ObjectMeta, outside.Status.Phase, outside.Status.Conditions)
	} else if outside != nil {
		all = append(all, outside.Status.Conditions...)
	}
	// The Workspace repeats conditions of the LogicalCluster, which has them first.
	seen := sets.New[string]()
	for _, condition := range all {
		if condition.Status == metav1.ConditionFalse && !seen.Has(condition.Type) {
			seen.Insert(condition.Type)
			e.add(cmp.Or(condition.Message, "The condition "+condition.Type+" is false"),
				cmp.Or(remedies[condition.Reason], remedies[condition.Type]))
		}
	}
	if e.Phase == core.PhaseInactive {
		e.add("Its LogicalCluster is marked inactive", "A server admin can remove the annotation "+workspace.InactiveAnnotations[0]+".")
	}
	return e
}

func (e *Explanation) add(what, remedy string) {
	e.Causes = append(e.Causes, Cause{e.Path, what, remedy})
}
