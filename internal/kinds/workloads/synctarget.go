package workloads

import (
	"errors"
	"path"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/kube/quota"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/assignment"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/stock"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// keyLabel shows a target's key, which the names of holds and finalizers end in.
const keyLabel = "internal.workload.kcp.io/key"

// ViewName follows /services/ in the URL of a target's view.
const ViewName = "syncer"

func (s *Scheduler) installTargets() {
	s.watching = s.deps.Jobs.Register("sync-target", s.watchTarget)
	kinds.SetStorageHooks(s.deps.Registry, s.Targets, object.Hooks[workload.SyncTarget]{OnWrite: s.onTargetWrite})
	kinds.SetAdmissionHooks(s.deps.Registry, s.Targets, admissionchain.Hooks[workload.SyncTarget]{Validate: s.admitTarget})
}

func (s *Scheduler) admitTarget(r *admissionchain.Request[workload.SyncTarget]) error {
	if r.New == nil {
		return s.admitRemoval(r)
	}
	if r.GetSubresource() != "" {
		return nil
	}
	own, err := s.deps.Clusters.Get(r.Reader, r.Cluster)
	if err != nil {
		return err
	}
	errs := quota.ValidateList(field.NewPath("spec", "namespaceQuota"), r.New.Spec.NamespaceQuota)
	for i, reference := range r.New.Spec.SupportedAPIExports {
		if path := reference.Path; path != "" && path != string(r.Cluster) && (own == nil || path != string(own.Path)) {
			errs = append(errs, field.Invalid(field.NewPath("spec", "supportedAPIExports").Index(i).Child("path"), path,
				"a target can sync only the exports of its own workspace: leave the path out"))
		}
	}
	return admissionchain.Invalid(r, errs)
}

// admitRemoval keeps a deletion from doing what a drain would refuse.
func (s *Scheduler) admitRemoval(r *admissionchain.Request[workload.SyncTarget]) error {
	if r.Old == nil || r.Old.Spec.EvictVolumes {
		return nil
	}
	here, err := r.Occupied([]kv.Prefix{Placed(r.Cluster, r.Old.Name)}, 0)
	if err == nil && (len(here) > 0 || len(r.Old.Status.VirtualWorkspaces) > 1) {
		return r.Forbid("it still has namespaces: move them with coppice workload drain, " +
			"or give them up with coppice workload remove --force")
	}
	return err
}

// onTargetWrite fills in the server's part of the status.
func (s *Scheduler) onTargetWrite(tx *kv.Tx, id logicalcluster.ID, old, next *workload.SyncTarget) error {
	now, status := metav1.Now().Rfc3339Copy(), &next.Status
	if old == nil || !equality.Semantic.DeepEqual(old.Spec, next.Spec) || !old.Status.Conditions.IsTrue(workload.HeartbeatHealthy) {
		if !tx.IsOnBehalfOf(s.watching.Key(string(id), next.Name)) {
			s.watching.Add(tx, string(id), next.Name)
		}
	}
	if old == nil {
		if err := s.ensureDefaultLocation(tx, id); err != nil {
			return err
		}
	} else if beat := status.LastSyncerHeartbeatTime; beat == nil {
		status.LastSyncerHeartbeatTime = old.Status.LastSyncerHeartbeatTime
	} else if !beat.Equal(old.Status.LastSyncerHeartbeatTime) {
		status.LastSyncerHeartbeatTime = &now
	}
	object.Label(next, keyLabel, assignment.Key(id, next.Name))
	status.HeartbeatInterval.Duration = s.deps.HeartbeatThreshold / 3
	setConditions(next, now.Time, s.deps.HeartbeatThreshold)
	return errors.Join(s.listResources(&tx.Reader, id, next), s.listViews(&tx.Reader, id, next))
}

func setConditions(target *workload.SyncTarget, now time.Time, threshold time.Duration) {
	all := &target.Status.Conditions
	switch beat := target.Status.LastSyncerHeartbeatTime; {
	case beat == nil:
		all.MarkFalse(workload.HeartbeatHealthy, "ErrorHeartbeat", conditions.SeverityWarning, "Its agent has not reported yet")
	case now.Sub(beat.Time) > threshold:
		all.MarkFalse(workload.HeartbeatHealthy, "ErrorHeartbeat", conditions.SeverityWarning,
			"Its agent has been silent since "+beat.UTC().Format(time.RFC3339))
	default:
		all.MarkTrue(workload.HeartbeatHealthy)
	}

	parts := []string{workload.HeartbeatHealthy, workload.SyncerReady, workload.APIImporterReady}
	if i := slices.IndexFunc(parts, func(part string) bool { return !all.IsTrue(part) }); i < 0 {
		all.MarkTrue(workload.Ready)
	} else {
		cause := ptr.Deref(all.Get(parts[i]), conditions.Condition{Reason: "Starting", Message: "Its agent is starting"})
		all.MarkFalse(workload.Ready, cause.Reason, conditions.SeverityWarning, cause.Message)
	}

	switch after := target.Spec.EvictAfter; {
	case after != nil && !now.Before(after.Time):
		all.MarkFalse(workload.Schedulable, workload.Evicting, conditions.SeverityInfo, "Its namespaces are moved to other targets")
	case target.Spec.Unschedulable:
		all.MarkFalse(workload.Schedulable, workload.Cordoned, conditions.SeverityInfo, "It takes no new namespaces")
	default:
		all.MarkTrue(workload.Schedulable)
	}
}

// Supported is one resource that a target syncs, with its export.
type Supported struct {
	*catalog.Entry
	Export *apiexport.Provided
}

// Supported returns the resources that a target syncs, and the keys on which that depends. Of two with one name it takes the first.
func (s *Scheduler) Supported(
	r *kv.Reader, provider logicalcluster.ID, target *workload.SyncTarget,
) (all []Supported, sources []kv.Range, _ error) {
	taken := sets.New(stock.Pods, stock.ReplicaSets)
	for _, reference := range target.Spec.SupportedAPIExports {
		sources = append(sources, s.deps.Exports.Exports.Key(provider, "", reference.Export))
		export, err := s.deps.Exports.Provided(r, provider, reference.Export)
		if err != nil {
			return nil, nil, err
		} else if export == nil {
			continue
		}
		sources = append(sources, export.Source())
		listed, err := export.APIs(r)
		if err != nil {
			return nil, nil, err
		}
		for _, entry := range ptr.Deref(listed, apiexport.APIs{}).Entries {
			if name := entry.GroupResource(); entry.Namespaced && !taken.Has(name) && s.deps.Catalog.BuiltInNamed(name) == nil {
				all = append(all, Supported{entry, export})
				taken.Insert(name)
			}
		}
	}
	return all, sources, nil
}

// listResources keeps the state that the agent has given each.
func (s *Scheduler) listResources(r *kv.Reader, id logicalcluster.ID, target *workload.SyncTarget) error {
	supported, _, err := s.Supported(r.WithoutPreconditions(), id, target) // the target's job follows them
	reported := target.Status.SyncedResources
	target.Status.SyncedResources = nil
	for _, entry := range supported {
		next := workload.SyncedResource{
			Group: entry.Group, Resource: entry.Names.Plural, Versions: []string{}, IdentityHash: entry.Identity,
			State: workload.ResourcePending,
		}
		for _, version := range entry.Versions {
			if version.Name == entry.StorageVersion {
				next.Versions = slices.Insert(next.Versions, 0, version.Name)
			} else {
				next.Versions = append(next.Versions, version.Name)
			}
		}
		for _, known := range reported {
			if known.GroupResource() == next.GroupResource() && known.IdentityHash == next.IdentityHash {
				next.State, next.Message = known.State, known.Message
			}
		}
		target.Status.SyncedResources = append(target.Status.SyncedResources, next)
	}
	return err
}

// listViews gives this shard, and each other that is listed, its present URL.
func (s *Scheduler) listViews(r *kv.Reader, id logicalcluster.ID, target *workload.SyncTarget) error {
	shards, err := s.deps.Shards.Joined(r)
	var views []workload.VirtualWorkspace
	for i, shard := range shards {
		if i == 0 || hasViewOn(target, shard.Name) {
			views = append(views, workload.VirtualWorkspace{
				Shard: shard.Name, SyncerURL: shard.Spec.VirtualWorkspaceURL + path.Join("/services", ViewName, string(id), target.Name),
			})
		}
	}
	target.Status.VirtualWorkspaces = views
	return err
}

func hasViewOn(target *workload.SyncTarget, shard string) bool {
	return slices.ContainsFunc(target.Status.VirtualWorkspaces, func(view workload.VirtualWorkspace) bool { return view.Shard == shard })
}

// watchTarget keeps a status true while time passes, or exports and shards change. It ends once the target is silent and has no plans.
func (s *Scheduler) watchTarget(job *jobs.Job) error {
	id, name := logicalcluster.ID(job.Args[0]), job.Args[1]
	job.Reader = job.OnBehalfOf(s.watching.Key(job.Args...))
	if err := job.Update(func(tx *kv.Tx) error { return s.Targets.Refresh(tx, id, "", name) }); err != nil {
		return err
	}
	target, err := s.Targets.Get(job.Reader, id, "", name)
	if err != nil || target == nil {
		return err
	}
	var due []time.Duration
	if target.Status.Conditions.IsTrue(workload.HeartbeatHealthy) {
		due = append(due, time.Until(target.Status.LastSyncerHeartbeatTime.Add(s.deps.HeartbeatThreshold)))
	}
	if after := target.Spec.EvictAfter; after != nil && !isEvicting(target) {
		due = append(due, time.Until(after.Time))
	}
	if len(due) == 0 {
		return nil
	}
	const precision = time.Second // of the times in an object
	job.RetryAfter(max(slices.Min(due), 0) + precision)
	_, sources, err := s.Supported(job.Reader, id, target)
	job.WaitFor(sources...)
	return err
}
