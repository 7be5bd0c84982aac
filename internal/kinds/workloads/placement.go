package workloads

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	schedulingv1alpha1 "github.com/coppice-dev/coppice/apis/scheduling/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/assignment"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

func (s *Scheduler) installPlacements() {
	s.selecting = s.deps.Jobs.Register("placements", s.selectAgain)
	kinds.SetStorageHooks(s.deps.Registry, s.Placements, object.Hooks[schedulingv1alpha1.Placement]{
		OnWrite: s.onPlacementWrite,
		OnDelete: func(tx *kv.Tx, id logicalcluster.ID, _ *schedulingv1alpha1.Placement) error {
			s.workspaceChanged(tx, id)
			return nil
		},
	})
	kinds.SetAdmissionHooks(s.deps.Registry, s.Placements, admissionchain.Hooks[schedulingv1alpha1.Placement]{
		Mutate: s.recordRights, Validate: validatePlacement, Replaced: []string{providerAnnotation, usableAnnotation},
	})
}

// workspaceChanged has a workspace's Placements, and all its namespaces, looked at again.
func (s *Scheduler) workspaceChanged(tx *kv.Tx, id logicalcluster.ID) {
	s.selecting.Add(tx, string(id))
	s.reviewing.Add(tx, string(id))
}

// ObserveBinding follows the resources that a workspace needs of a target.
func (s *Scheduler) ObserveBinding(tx *kv.Tx, change object.Change) error {
	info, err := s.deps.Clusters.Get(&tx.Reader, change.Cluster)
	if info != nil && info.HasPlacements {
		s.workspaceChanged(tx, change.Cluster)
	}
	return err
}

// onPlacementWrite makes the status from the one that is stored, so nothing that a client writes there counts.
func (s *Scheduler) onPlacementWrite(tx *kv.Tx, id logicalcluster.ID, old, next *schedulingv1alpha1.Placement) error {
	provider := providerOf(next)
	next.Status = schedulingv1alpha1.PlacementStatus{}
	if old != nil {
		old.Status.DeepCopyInto(&next.Status)
	} else if err := errors.Join(s.deps.Copies.Keep(&tx.Reader, setOf(provider)), s.markWorkspace(tx, id, true)); err != nil {
		return err
	}
	f, errFleet := s.fleetOf(&tx.Reader, provider)
	bound, errBound := s.boundFrom(tx.WithoutPreconditions(), id, provider)
	namespaces, errNamespaces := s.namespaces.Get(&tx.Reader, s.deps.Namespaces.Resource.In(id, ""))
	if err := errors.Join(errFleet, errBound, errNamespaces); err != nil {
		return err
	}
	selectLocation(next, selection{
		fleet: f, bound: bound, path: cmp.Or(next.Spec.LocationWorkspace, string(id)),
		hasNamespaces: slices.ContainsFunc(namespaces, func(of labels.Set) bool { return matches(next.Spec.NamespaceSelector, of) }),
		newSelectors:  old == nil || !equality.Semantic.DeepEqual(old.Spec.LocationSelectors, next.Spec.LocationSelectors),
	})
	// No precondition covers what has been read, so the job looks again.
	if old == nil || !equality.Semantic.DeepEqual(old.Spec, next.Spec) || !equality.Semantic.DeepEqual(old.Status, next.Status) {
		s.workspaceChanged(tx, id)
	}
	return nil
}

// selection is what a Placement's status follows from.
type selection struct {
	fleet
	bound                       []*catalog.Entry
	path                        string
	hasNamespaces, newSelectors bool
}

func selectLocation(p *schedulingv1alpha1.Placement, from selection) {
	status := &p.Status
	matching := slices.DeleteFunc(slices.Clone(from.locations), func(location *schedulingv1alpha1.Location) bool {
		return !mayUse(p, location.Name) ||
			!slices.ContainsFunc(p.Spec.LocationSelectors, func(one metav1.LabelSelector) bool { return matches(&one, location.Labels) })
	})
	wasBound := status.Phase == schedulingv1alpha1.PlacementBound
	var chosen *schedulingv1alpha1.Location
	if wasBound {
		chosen = named(matching, status.SelectedLocation.LocationName)
	}
	if chosen == nil && len(matching) > 0 { // the one with the most room to move in
		chosen = slices.MaxFunc(matching, func(a, b *schedulingv1alpha1.Location) int {
			return cmp.Compare(len(from.eligible(a, from.bound)), len(from.eligible(b, from.bound)))
		})
	}
	fail := func(condition, reason, message string) {
		status.Conditions.MarkFalse(condition, reason, conditions.SeverityError, message)
	}
	switch {
	case chosen != nil:
		status.SelectedLocation = &schedulingv1alpha1.LocationReference{Path: from.path, LocationName: chosen.Name}
		status.Phase = schedulingv1alpha1.PlacementUnbound
		if from.hasNamespaces {
			status.Phase = schedulingv1alpha1.PlacementBound
		}
		status.Conditions.MarkTrue(schedulingv1alpha1.PlacementReady)
	case wasBound && from.hasNamespaces && !from.newSelectors:
		// A provider's slip with a label must not delete its tenants' workloads.
		fail(schedulingv1alpha1.PlacementReady, "LocationInvalid",
			fmt.Sprintf("The Location %s is gone, or no longer matches. What runs there stays", status.SelectedLocation.LocationName))
	case len(from.locations) == 0:
		status.Phase, status.SelectedLocation = schedulingv1alpha1.PlacementPending, nil
		fail(schedulingv1alpha1.PlacementReady, "LocationNotFound", from.path+" has no Location")
	default:
		status.Phase, status.SelectedLocation = schedulingv1alpha1.PlacementPending, nil
		fail(schedulingv1alpha1.PlacementReady, "LocationNoMatch", "The location selectors match no usable Location of "+from.path)
	}
	switch {
	case chosen == nil:
		fail(schedulingv1alpha1.PlacementScheduled, "ScheduleLocationNotFound", "")
	case len(from.eligible(chosen, from.bound)) == 0:
		fail(schedulingv1alpha1.PlacementScheduled, assignment.NoValidTarget,
			fmt.Sprintf("The Location %s has no target that is ready, is schedulable and serves this workspace's APIs", chosen.Name))
	default:
		status.Conditions.MarkTrue(schedulingv1alpha1.PlacementScheduled)
	}
}

func (s *Scheduler) selectAgain(job *jobs.Job) error {
	id := logicalcluster.ID(job.Args[0])
	err := job.Walk(PlacementResource.In(id, ""), func(entry *kv.Entry) error {
		return job.Update(func(tx *kv.Tx) error { return s.Placements.Refresh(tx, id, "", object.RefOf(entry.Key).Name) })
	})
	if err != nil || job.Waiting() {
		return err
	}
	return job.Update(func(tx *kv.Tx) error {
		if none, err := tx.Empty(PlacementResource.In(id, "")); err != nil || !none {
			return err
		}
		return s.markWorkspace(tx, id, false)
	})
}

// markWorkspace notes whether there are Placements in the LogicalCluster, which every write reads anyway.
func (s *Scheduler) markWorkspace(tx *kv.Tx, id logicalcluster.ID, has bool) error {
	return s.deps.Clusters.Edit(tx, id, func(lc *core.LogicalCluster) error {
		delete(lc.Annotations, directory.PlacementsAnnotation)
		if has {
			object.Annotate(lc, directory.PlacementsAnnotation, "true")
		}
		return nil
	})
}
