package workloads

import (
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	schedulingv1alpha1 "github.com/coppice-dev/coppice/apis/scheduling/v1alpha1"
	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/assignment"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// SetKind is that of the copy of another shard's fleet.
const SetKind = "fleet"

func setOf(provider logicalcluster.ID) replication.Set {
	return replication.Set{Kind: SetKind, Cluster: provider}
}

var placementKeys, placedKeys = kv.Indexes.In("placement"), kv.Indexes.In("placed")

// PlacementsIn covers the index keys of this shard's Placements that refer to a set's workspace.
func PlacementsIn(set replication.Set) kv.Prefix { return placementKeys.In(string(set.Cluster)) }

// NamespacesIn covers those of this shard's namespaces on the targets of a set's workspace.
func NamespacesIn(set replication.Set) kv.Prefix { return placedKeys.In(string(set.Cluster)) }

// Placed covers the index keys of the namespaces that a target sees. Their next segment is the workspace.
func Placed(provider logicalcluster.ID, target string) kv.Prefix {
	return placedKeys.In(string(provider), target)
}

// Index returns the index keys of a Placement or a Namespace.
func Index(stored *object.Stored) (keys []kv.Key, _ error) {
	meta, err := stored.Meta()
	if err != nil {
		return nil, err
	}
	if stored.Resource == PlacementResource {
		return []kv.Key{placementKeys.Key(meta.Annotations[providerAnnotation], string(stored.Cluster), stored.Name)}, nil
	}
	assigned, err := assignment.Of(meta.Annotations)
	for _, target := range assigned.Targets() {
		keys = append(keys, Placed(assigned.Provider, target).Key(string(stored.Cluster), stored.Name))
	}
	return keys, err
}

// fleet is what one provider offers, by name. It is shared: do not modify it.
type fleet struct {
	targets   []*workload.SyncTarget
	locations []*schedulingv1alpha1.Location
}

func (s *Scheduler) fleetOf(r *kv.Reader, provider logicalcluster.ID) (fleet, error) {
	if provider == "" {
		return fleet{}, nil
	}
	targets, errTargets := s.targets.Get(r, TargetResource.In(provider, ""))
	locations, errLocations := s.locations.Get(r, LocationResource.In(provider, ""))
	return fleet{targets, locations}, errors.Join(errTargets, errLocations)
}

func named[T metav1.Object](all []T, name string) (found T) {
	if i := slices.IndexFunc(all, func(one T) bool { return one.GetName() == name }); i >= 0 {
		return all[i]
	}
	return found
}

func (f fleet) in(location *schedulingv1alpha1.Location) []*workload.SyncTarget {
	return slices.DeleteFunc(slices.Clone(f.targets), func(target *workload.SyncTarget) bool {
		return !matches(location.Spec.InstanceSelector, target.Labels)
	})
}

// eligible returns the targets of a Location that can take a new namespace of a workspace which has these resources.
func (f fleet) eligible(location *schedulingv1alpha1.Location, bound []*catalog.Entry) []*workload.SyncTarget {
	// A provider may export other things too. What counts is what any of its targets is meant to sync.
	needed := slices.DeleteFunc(slices.Clone(bound), func(entry *catalog.Entry) bool {
		return !slices.ContainsFunc(f.targets, func(target *workload.SyncTarget) bool { return stateOf(target, entry) != "" })
	})
	return slices.DeleteFunc(f.in(location), func(target *workload.SyncTarget) bool {
		return !isAvailable(target) ||
			slices.ContainsFunc(needed, func(entry *catalog.Entry) bool { return stateOf(target, entry) != workload.ResourceAccepted })
	})
}

func stateOf(target *workload.SyncTarget, entry *catalog.Entry) workload.ResourceState {
	for _, synced := range target.Status.SyncedResources {
		if synced.GroupResource() == entry.GroupResource() && synced.IdentityHash == entry.Identity {
			return synced.State
		}
	}
	return ""
}

func isAvailable(target *workload.SyncTarget) bool {
	return target.Status.Conditions.IsTrue(workload.Ready) && target.Status.Conditions.IsTrue(workload.Schedulable)
}

func isEvicting(target *workload.SyncTarget) bool {
	schedulable := target.Status.Conditions.Get(workload.Schedulable)
	return schedulable != nil && schedulable.Reason == workload.Evicting
}

// boundFrom returns the namespaced resources that a workspace has from a provider.
func (s *Scheduler) boundFrom(r *kv.Reader, id, provider logicalcluster.ID) ([]*catalog.Entry, error) {
	entries, err := s.deps.Catalog.List(r, id)
	return slices.DeleteFunc(slices.Clone(entries), func(entry *catalog.Entry) bool {
		return !entry.Resource.IsBound() || !entry.Namespaced || entry.Provider != provider
	}), err
}
