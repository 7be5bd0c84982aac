package workloads

import (
	"context"
	"errors"
	"fmt"
	"slices"

	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// viewReport tells a target's shard whether the caller has namespaces for it, and so whether the agent must connect there.
type viewReport struct {
	Provider logicalcluster.ID `json:"provider"`
	Target   string            `json:"target"`
	Needed   bool              `json:"needed"`
}

var viewMethod = rpc.Method[viewReport, struct{}]{Name: "sync-target-view"}

func (s *Scheduler) installFleets() {
	s.following = s.deps.Jobs.Register("fleet", s.followFleet)
	s.reporting = s.deps.Jobs.Register("fleet-views", s.reportViews)
	viewMethod.Serve(s.deps.Peers, s.takeReport)
}

// ObserveFleet sees each change to a SyncTarget or a Location, or to the replica of one.
func (s *Scheduler) ObserveFleet(tx *kv.Tx, change object.Change) error {
	before, errBefore := s.summary(change.Old)
	after, errAfter := s.summary(change.New)
	if err := errors.Join(errBefore, errAfter); err != nil || before == after {
		return err
	}
	id := string(change.Cluster)
	s.following.Add(tx, id)
	if s.deps.Placement.Owns(change.Cluster) {
		s.counting.Add(tx, id)
	} else {
		s.reporting.Add(tx, id)
	}
	return nil
}

// summary has all of an object that scheduling reads, which a heartbeat does not change.
func (s *Scheduler) summary(stored *object.Stored) (string, error) {
	if stored == nil {
		return "", nil
	}
	if stored.Resource == LocationResource {
		location, err := s.Locations.Open(stored)
		if err != nil {
			return "", err
		}
		return fmt.Sprintln(location.Labels, location.Spec.InstanceSelector), nil
	}
	target, err := s.Targets.Open(stored)
	if err != nil {
		return "", err
	}
	return fmt.Sprintln(target.Labels, isAvailable(target), isEvicting(target), target.Spec.EvictVolumes,
		target.Status.SyncedResources, target.Status.VirtualWorkspaces), nil
}

// followFleet visits all on this shard that stands on a provider's fleet.
func (s *Scheduler) followFleet(job *jobs.Job) error {
	set := setOf(logicalcluster.ID(job.Args[0]))
	return job.WalkAll([]kv.Prefix{PlacementsIn(set), NamespacesIn(set)}, func(entry *kv.Entry) error {
		if placedKeys.Contains(entry.Key) {
			parts := NamespacesIn(set).Split(entry.Key)
			return s.review(job, logicalcluster.ID(parts[1]), parts[2])
		}
		return job.Update(func(tx *kv.Tx) error {
			s.workspaceChanged(tx, logicalcluster.ID(PlacementsIn(set).Split(entry.Key)[0]))
			return nil
		})
	})
}

// reportViews compares the replicas of a provider's targets with the namespaces here. It runs again after each change of either,
// so a report that is lost, late or undone by a restore is made good.
func (s *Scheduler) reportViews(job *jobs.Job) error {
	provider := logicalcluster.ID(job.Args[0])
	f, err := s.fleetOf(job.Reader, provider)
	if err != nil {
		return job.RetryIfShardDown(err)
	}
	for _, target := range f.targets {
		occupied, err := job.Occupied([]kv.Prefix{Placed(provider, target.Name)}, 0)
		if needed := len(occupied) > 0; err == nil && needed != hasViewOn(target, s.deps.Peers.Self.Name) {
			_, err = viewMethod.Call(job.Context(), s.deps.Peers, s.deps.Placement.KnownOwner(provider),
				viewReport{provider, target.Name, needed})
			job.RetryAfter(jobs.PollEvery) // the replica may never show a change that the next report undoes
		}
		if err != nil {
			return job.RetryIfShardDown(err)
		}
	}
	return nil
}

func (s *Scheduler) takeReport(ctx context.Context, from joinfile.ID, report viewReport) (struct{}, error) {
	_, err := s.deps.Objects.DB.Update(ctx, func(tx *kv.Tx) error {
		return s.Targets.Edit(tx, report.Provider, "", report.Target, func(target *workload.SyncTarget) error {
			views := &target.Status.VirtualWorkspaces
			*views = slices.DeleteFunc(*views, func(view workload.VirtualWorkspace) bool { return view.Shard == from.Name })
			if report.Needed {
				*views = append(*views, workload.VirtualWorkspace{Shard: from.Name})
			}
			return nil
		})
	})
	return struct{}{}, err
}
