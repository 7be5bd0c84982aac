package workloads

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	schedulingv1alpha1 "github.com/coppice-dev/coppice/apis/scheduling/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

func (s *Scheduler) installLocations() {
	s.counting = s.deps.Jobs.Register("locations", s.countAgain)
	kinds.SetStorageHooks(s.deps.Registry, s.Locations, object.Hooks[schedulingv1alpha1.Location]{OnWrite: s.onLocationWrite})
	kinds.SetAdmissionHooks(s.deps.Registry, s.Locations, admissionchain.Hooks[schedulingv1alpha1.Location]{
		Validate: func(r *admissionchain.Request[schedulingv1alpha1.Location]) error {
			if r.New == nil {
				return nil
			}
			return admissionchain.Invalid(r, admissionchain.CheckSelector(r.New.Spec.InstanceSelector,
				field.NewPath("spec", "instanceSelector")))
		},
	})
}

// ensureDefaultLocation gives a workspace that has no Location yet one with all its targets.
func (s *Scheduler) ensureDefaultLocation(tx *kv.Tx, id logicalcluster.ID) error {
	if none, err := tx.Empty(LocationResource.In(id, "")); err != nil || !none {
		return err
	}
	return s.Locations.Ensure(tx, id, &schedulingv1alpha1.Location{
		ObjectMeta: metav1.ObjectMeta{Name: "default"},
		Spec:       schedulingv1alpha1.LocationSpec{Resource: schedulingv1alpha1.SyncTargets, InstanceSelector: &metav1.LabelSelector{}},
	})
}

func (s *Scheduler) onLocationWrite(tx *kv.Tx, id logicalcluster.ID, _, next *schedulingv1alpha1.Location) error {
	targets, err := s.targets.Get(&tx.Reader, TargetResource.In(id, ""))
	var instances, available int32
	for _, target := range (fleet{targets: targets}).in(next) {
		instances++
		if isAvailable(target) {
			available++
		}
	}
	next.Status = schedulingv1alpha1.LocationStatus{Instances: &instances, AvailableInstances: &available}
	return err
}

func (s *Scheduler) countAgain(job *jobs.Job) error {
	id := logicalcluster.ID(job.Args[0])
	return job.Walk(LocationResource.In(id, ""), func(entry *kv.Entry) error {
		return job.Update(func(tx *kv.Tx) error { return s.Locations.Refresh(tx, id, "", object.RefOf(entry.Key).Name) })
	})
}
