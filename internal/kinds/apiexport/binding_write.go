package apiexport

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// onBindingWrite binds inside the write's own transaction, so that the answer to a create already says Bound.
func (s *Kinds) onBindingWrite(tx *kv.Tx, id logicalcluster.ID, old, next *apis.APIBinding) error {
	if err := s.keepPin(tx, id, old, next); err != nil {
		return err
	}
	if object.Terminating(next) {
		// Its claims hold until it has gone, so that the provider can clean up. They can still be withdrawn.
		return cmp.Or(s.followWhileLeaving(tx, id, next), s.settleClaims(tx, id, old, next))
	}
	object.AddFinalizer(next, bindingFinalizer)
	if err := s.bind(tx, id, next); err != nil {
		return err
	}
	s.deps.Catalog.SetWaiting(tx, id, catalog.Binding, next.Name, hasConflict(old), hasConflict(next))
	if key := indexKey(id, next); old == nil || indexKey(id, old) != key {
		tx.Put(key, nil)
		if old != nil {
			tx.Delete(indexKey(id, old))
		}
	}
	return s.settleClaims(tx, id, old, next)
}

func indexKey(id logicalcluster.ID, binding *apis.APIBinding) kv.Key {
	return pinOf(binding).consumers().Key(string(id), binding.Name)
}

// keepPin gives a new binding the id of its export's workspace, which no later write can change.
func (s *Kinds) keepPin(tx *kv.Tx, id logicalcluster.ID, old, next *apis.APIBinding) error {
	if old != nil {
		next.Status.APIExportClusterName = old.Status.APIExportClusterName
		object.Label(next, exportLabel, old.Labels[exportLabel])
		object.KeepAnnotations(old, next, identityAnnotation)
		return nil
	}
	reference := next.Spec.Reference.Export
	provider, err := s.deps.Clusters.Find(tx.WithoutPreconditions(), id, reference.Path)
	if err != nil {
		return err
	}
	if provider == nil || next.Labels[exportLabel] != exportDigest(provider.ID, reference.Name) {
		return MovedError(s.Bindings.Resource.GroupResource(), next.Name)
	}
	if err := s.KeepExport(&tx.Reader, provider.ID, reference.Name); err != nil {
		return err
	}
	next.Status.APIExportClusterName = string(provider.ID)
	delete(next.Annotations, identityAnnotation)
	here, err := s.deps.Clusters.Get(&tx.Reader, id)
	if here != nil {
		object.Annotate(next, core.PathAnnotation, string(here.Path))
	}
	return err
}

// bind gives a binding the resources of its export, and reports on that in its status.
func (s *Kinds) bind(tx *kv.Tx, id logicalcluster.ID, binding *apis.APIBinding) error {
	published, invalid, err := s.findPublished(tx, binding)
	if err != nil {
		return err
	}
	var plan resourcePlan
	if published != nil {
		if plan, err = s.takeResources(tx, id, binding.Name, published); err != nil {
			return err
		}
	}
	copyAnnotations(binding, published)
	for _, exported := range plan.bound {
		reportBound(id, binding, exported)
	}
	reportConditions(&binding.Status, invalid, plan.conflicts)
	return nil
}

// findPublished pins the export's identity once it has one. It returns the published export, which may be nil, and what is wrong with it.
func (s *Kinds) findPublished(tx *kv.Tx, binding *apis.APIBinding) (*loadedExport, problem, error) {
	if pin := pinOf(binding); pin.identity == "" {
		export, err := s.Export(&tx.Reader, pin.cluster, pin.name)
		if err != nil {
			return nil, problem{}, err
		}
		if missing := identityProblem(pin.name, export); missing.reason != "" {
			return nil, missing, nil
		}
		object.Annotate(binding, identityAnnotation, export.Status.IdentityHash)
	}
	pin := pinOf(binding)
	published, err := s.published.Get(&tx.Reader, pin.key())
	return published, publishingProblem(pin.name, published), err
}

// takeResources makes the binding the owner, in its workspace, of the resources that planResources gives it.
func (s *Kinds) takeResources(tx *kv.Tx, id logicalcluster.ID, binding string, export *loadedExport) (resourcePlan, error) {
	workspace, err := s.deps.Clusters.Get(&tx.Reader, id)
	if err != nil || workspace == nil {
		return resourcePlan{}, err
	}
	served, err := s.deps.Catalog.ListGroups(&tx.Reader, id, func(group string) bool {
		return slices.ContainsFunc(export.Resources, func(exported exportedResource) bool { return exported.resource().Group == group })
	})
	if err != nil {
		return resourcePlan{}, err
	}
	plan := planResources(binding, export, workspace, served)
	if len(plan.gained) == 0 {
		return plan, nil
	}
	return plan, s.deps.Catalog.Claim(tx, id, directory.Owner{Binding: binding}, plan.gained...)
}

// followWhileLeaving keeps up what a terminating binding has from its export, and binds nothing new.
func (s *Kinds) followWhileLeaving(tx *kv.Tx, id logicalcluster.ID, binding *apis.APIBinding) error {
	if pinOf(binding).identity == "" {
		return nil
	}
	published, err := s.published.Get(&tx.Reader, pinOf(binding).key())
	if err != nil || published == nil {
		return err
	}
	copyAnnotations(binding, published)
	for _, bound := range binding.Status.BoundResources {
		if exported := published.find(schema.GroupResource{Group: bound.Group, Resource: bound.Resource}); exported != nil {
			reportBound(id, binding, exported)
		}
	}
	return nil
}
