package syncview

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/workloads"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/assignment"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/stock"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

func assignmentOf(ns *corev1.Namespace) (assignment.Assignment, error) {
	if ns == nil {
		return assignment.Assignment{}, nil
	}
	return assignment.Of(ns.Annotations)
}

func (v *visit) isIn(assigned assignment.Assignment) bool {
	return assigned.Provider == v.provider && slices.Contains(assigned.Targets(), v.target)
}

func (v *visit) assigned(r *kv.Reader, tenant logicalcluster.ID, namespace string) (assignment.Assignment, error) {
	return v.assignments.Get(r, v.Namespaces.Key(tenant, "", namespace))
}

// isPlaced asks about any namespace of the workspace if it is given none.
func (v *visit) isPlaced(r *kv.Reader, tenant logicalcluster.ID, namespace string) (bool, error) {
	if namespace == "" {
		occupied, err := r.Occupied([]kv.Prefix{workloads.Placed(v.provider, v.target).In(string(tenant))}, 0)
		return len(occupied) > 0, err
	}
	assigned, err := v.assigned(r, tenant, namespace)
	return v.isIn(assigned), err
}

// shows judges a Namespace by itself, so that it enters and leaves a watch with the write that assigns it. It judges all else
// by the present: the scheduler announces the objects of a namespace that arrives, and they go with no event when it leaves.
func (v *visit) shows(stored *object.Stored) (bool, error) {
	resource := stored.Resource.GroupResource()
	if resource == namespaces {
		meta, err := stored.Meta()
		if err != nil {
			return false, err
		}
		assigned, err := assignment.Of(meta.Annotations)
		return v.isIn(assigned), err
	}
	if placed, err := v.isPlaced(v.reader, stored.Cluster, stored.Namespace); err != nil || !placed {
		return false, err
	}
	switch resource {
	case events:
		meta, err := stored.Meta()
		return err == nil && meta.Labels[assignment.TargetLabel] == assignment.Key(v.provider, v.target), err
	case stock.Secrets, stock.ConfigMaps:
		return v.isNamed(stored)
	}
	synced, err := v.supported(v.reader, resource)
	if err != nil || synced == nil {
		return false, err
	}
	return synced.Export.Serves(v.reader, stored.Cluster, resource)
}

// isNamed reports whether a workload that the target sees names a Secret or a ConfigMap.
func (v *visit) isNamed(stored *object.Stored) (bool, error) {
	all, err := v.allSupported(v.reader)
	if err != nil {
		return false, err
	}
	for _, synced := range all {
		if !stock.Refers(synced.GroupResource()) {
			continue
		}
		named, errNamed := v.references.Get(v.reader, synced.Resource.In(stored.Cluster, stored.Namespace))
		served, errServed := synced.Export.Serves(v.reader, stored.Cluster, synced.GroupResource())
		if err := errors.Join(errNamed, errServed); err != nil {
			return false, err
		}
		if served && named.Has(stock.Reference{Resource: stored.Resource.GroupResource(), Name: stored.Name}) {
			return true, nil
		}
	}
	return false, nil
}

func (s *service) referencesIn(ctx context.Context, entries []*kv.Entry) (all sets.Set[stock.Reference], size int, _ error) {
	const perReference = 100
	all = sets.New[stock.Reference]()
	for _, entry := range entries {
		stored, err := s.Objects.Open(ctx, entry)
		if err != nil {
			return nil, 0, err
		}
		for reference := range stock.Parse(stored.Data).References() {
			all.Insert(reference)
			size += perReference + len(reference.Name)
		}
	}
	return all, size, nil
}
