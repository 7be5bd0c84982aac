package syncer

import (
	"cmp"
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/coppice-dev/coppice/internal/app/agent/confine"
	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/assignment"
)

// Placed makes a Kind one of a sync target's. Its originals get copies while their namespace is assigned to the target.
// One such Kind is that of Namespaces, whose copies hold those of the others.
type Placed struct {
	Provider logicalcluster.ID
	Target   string
	Terms    confine.Terms
}

func (k *Kind) finalizer(agent string) string {
	if k.Placed != nil {
		return assignment.Finalizer(k.Placed.Provider, k.Placed.Target)
	}
	return v1alpha1.Finalizer(agent)
}

// syncPlaced is sync for a sync target.
func (p *pass) syncPlaced(ctx context.Context, original *unstructured.Unstructured) (err error) {
	namespace := original
	if !p.kind.isNamespaces() {
		p.follow(v1alpha1.Workspace, namespaces, "", p.Namespace)
		if namespace, err = find(ctx, p.workspace.Resource(namespaces), p.Namespace); err != nil || namespace == nil {
			return err
		}
	}
	assigned, err := assignment.Of(namespace.GetAnnotations())
	if err != nil {
		return err
	}
	target := p.kind.Placed.Target
	runs := assigned.Target == target
	p.leavesStatus = p.kind.isNamespaces() || !runs && (assigned.Target != "" || isFinished(original))
	switch {
	case original.GetDeletionTimestamp() != nil || !runs && assigned.Previous != target:
		return p.releasePlaced(ctx, original)
	case namespace.GetDeletionTimestamp() != nil:
		return nil // the object is about to be deleted
	case p.kind.isNamespaces():
		return p.syncNamespace(ctx, original, runs)
	}

	existing, err := p.findCopy(ctx, identity{p.Ref, original.GetUID()})
	if err != nil {
		return err
	}
	if existing == nil && (!runs || isFinished(original)) {
		_, err = p.noteHandover(ctx, original, assigned, true)
		return err
	}
	if existing == nil {
		if usable, err := p.enterNamespace(ctx, namespace); err != nil || !usable {
			return err
		}
	}
	return p.runPlaced(ctx, original, existing, assigned)
}

// runPlaced makes or mends the copy. One that the cluster will not change still runs, so its status and its failures still count.
func (p *pass) runPlaced(ctx context.Context, original, existing *unstructured.Unstructured, assigned assignment.Assignment) error {
	original, err := p.finalize(ctx, original)
	if err != nil {
		return err
	}
	consumer := rules.Consumer{ID: p.Cluster}
	current, errCopy := p.writeCopy(ctx, consumer, original, existing)
	if errCopy == nil {
		errCopy = p.syncRelated(ctx, rules.Primary{Consumer: consumer, Original: original, Copy: current})
	}
	if current = cmp.Or(current, existing); current == nil {
		return errCopy
	}
	// The previous target lets go of what does not work there either, or one broken workload would hold up a drain.
	some, all := availability(current)
	done := !some
	var errFailures error
	if assigned.Target == p.kind.Placed.Target {
		done = all && errCopy == nil
		p.failures, errFailures = p.failuresOf(ctx, current)
	}
	if original, err = p.noteHandover(ctx, original, assigned, done); err == nil {
		err = p.bringStatus(ctx, original, current)
	}
	return errors.Join(errCopy, errFailures, err)
}

// noteHandover tells the scheduler, if done is set, that an original no longer needs its copy on the previous target.
// After the move it takes that note off again. It returns the original as it is now.
func (p *pass) noteHandover(
	ctx context.Context, original *unstructured.Unstructured, assigned assignment.Assignment, done bool,
) (*unstructured.Unstructured, error) {
	var note *string
	switch present := original.GetAnnotations()[assignment.HandoverAnnotation]; {
	case present == assigned.Handover, assigned.Handover != "" && !done:
		return original, nil
	case assigned.Handover != "":
		note = &assigned.Handover
	}
	return metadataPatch{Annotations: map[string]*string{assignment.HandoverAnnotation: note}}.send(ctx, p.originals(), original)
}

func (p *pass) releasePlaced(ctx context.Context, original *unstructured.Unstructured) error {
	_, hasCopy := p.kind.knownCopy(identity{p.Ref, original.GetUID()})
	if !hasCopy && !slices.Contains(original.GetFinalizers(), p.kind.finalizer(p.agent)) {
		p.wakeNamespace()
		return nil
	}
	if p.kind.isNamespaces() {
		if used, err := p.hasFinalizedObjects(ctx); err != nil || used {
			return err
		}
	}
	return p.release(ctx, original)
}

// leftView forgets an original that cannot be found. The objects of a namespace leave a target's view with no event.
func (p *pass) leftView() {
	p.wakeNamespace()
	p.kind.engine.mu.Lock()
	defer p.kind.engine.mu.Unlock()
	if s := p.kind.shards[p.url]; s != nil && s.originals[p.Cluster][p.local()] == p.known {
		s.remove(p.Ref)
		p.kind.engine.Changed()
	}
}

// isFinished reports a Job that must not run again on another target.
func isFinished(original *unstructured.Unstructured) bool {
	return original.GroupVersionKind().GroupKind() == schema.GroupKind{Group: batchv1.GroupName, Kind: "Job"} &&
		(trueCondition(original, string(batchv1.JobComplete)) != nil || trueCondition(original, string(batchv1.JobFailed)) != nil)
}

// trueCondition returns nil unless the object has it.
func trueCondition(object *unstructured.Unstructured, conditionType string) map[string]any {
	all, _, _ := unstructured.NestedSlice(object.Object, "status", "conditions")
	for _, one := range all {
		if condition, _ := one.(map[string]any); condition["type"] == conditionType && condition["status"] == "True" {
			return condition
		}
	}
	return nil
}

func hasReplicas(object *unstructured.Unstructured) bool {
	kind := object.GroupVersionKind()
	return kind.Group == appsv1.GroupName && (kind.Kind == "Deployment" || kind.Kind == "StatefulSet")
}

// availability says whether some, and whether all, of a copy's replicas serve. A kind without replicas serves once it exists.
func availability(copied *unstructured.Unstructured) (some, all bool) {
	if !hasReplicas(copied) {
		return true, true
	}
	number := func(path ...string) int64 {
		value, _, _ := unstructured.NestedInt64(copied.Object, path...)
		return value
	}
	available := number("status", "availableReplicas")
	return available > 0, available >= number("spec", "replicas") && number("status", "observedGeneration") >= copied.GetGeneration()
}
