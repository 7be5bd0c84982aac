package apiexport

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// The conditions of a binding.
const (
	// InitialBindingCompleted stays true once every resource has been served.
	InitialBindingCompleted = "InitialBindingCompleted"

	exportValid     = "APIExportValid"
	bindingUpToDate = "BindingUpToDate"
	ready           = "Ready"
	namingConflicts = "NamingConflicts"
)

// onBindingWrite binds inside the write's own transaction, so that the answer to a create already says Bound.
func (s *Sharing) onBindingWrite(tx *kv.Tx, id logicalcluster.ID, old, next *apis.APIBinding) error {
	if err := s.keepPin(tx, id, old, next); err != nil {
		return err
	}
	if object.Terminating(next) {
		// Its claims hold until it has gone, so that the provider can clean up. They can still be withdrawn.
		return cmp.Or(s.followWhileLeaving(tx, id, next), s.settleClaims(tx, id, old, next))
	}
	object.AddFinalizer(next, bindingFinalizer)
	if err := s.reconcile(tx, id, next); err != nil {
		return err
	}
	s.env.Catalog.SetWaiting(tx, id, s, next.Name, hasConflict(old), hasConflict(next))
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

func hasConflict(binding *apis.APIBinding) bool {
	if binding == nil {
		return false
	}
	upToDate := binding.Status.Conditions.Get(bindingUpToDate)
	return upToDate != nil && upToDate.Reason == namingConflicts
}

// keepPin gives a new binding the id of its export's workspace, which no later write can change.
func (s *Sharing) keepPin(tx *kv.Tx, id logicalcluster.ID, old, next *apis.APIBinding) error {
	if old != nil {
		next.Status.APIExportClusterName = old.Status.APIExportClusterName
		object.Label(next, exportLabel, old.Labels[exportLabel])
		object.KeepAnnotations(old, next, identityAnnotation)
		return nil
	}
	reference := next.Spec.Reference.Export
	provider, err := s.env.Clusters.Find(tx.WithoutPreconditions(), id, reference.Path)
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
	here, err := s.env.Clusters.Get(&tx.Reader, id)
	if here != nil {
		object.Annotate(next, core.PathAnnotation, string(here.Path))
	}
	return err
}

func (s *Sharing) reconcile(tx *kv.Tx, id logicalcluster.ID, binding *apis.APIBinding) error {
	status := &binding.Status
	if status.Phase == "" {
		status.Phase = apis.PhaseBinding
	}
	record, reason, message, err := s.findRecord(tx, binding)
	if err != nil {
		return err
	}
	if reason == "" {
		status.Conditions.MarkTrue(exportValid)
	} else {
		status.Conditions.MarkFalse(exportValid, reason, conditions.SeverityError, message)
	}

	copyAnnotations(binding, record)
	if record != nil {
		conflicts, err := s.bindResources(tx, id, binding, record)
		if err != nil {
			return err
		}
		if len(conflicts) > 0 {
			reason, message = namingConflicts, "unable to bind APIs: "+strings.Join(conflicts, "; ")
		}
	}
	reportProgress(status, reason, message)
	return nil
}

// followWhileLeaving keeps up what a terminating binding has from its export, and binds nothing new.
func (s *Sharing) followWhileLeaving(tx *kv.Tx, id logicalcluster.ID, binding *apis.APIBinding) error {
	if pinOf(binding).identity == "" {
		return nil
	}
	record, err := s.records.Get(&tx.Reader, pinOf(binding).key())
	if err != nil || record == nil {
		return err
	}
	copyAnnotations(binding, record)
	for _, bound := range binding.Status.BoundResources {
		if offer := record.offer(schema.GroupResource{Group: bound.Group, Resource: bound.Resource}); offer != nil {
			reportBound(id, binding, offer)
		}
	}
	return nil
}

// copyAnnotations gives a binding the extra annotations of its export, and none once that has gone. The record may be nil.
func copyAnnotations(binding *apis.APIBinding, record *published) {
	maps.DeleteFunc(binding.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, extraDomain) })
	if record != nil && !record.Withdrawn {
		for key, value := range record.Annotations {
			object.Annotate(binding, key, value)
		}
	}
}

// findRecord pins the export's identity once it has one. It returns the record,
// if there is one, and what is wrong with the export, if anything.
func (s *Sharing) findRecord(tx *kv.Tx, binding *apis.APIBinding) (record *published, reason, message string, err error) {
	pin := pinOf(binding)
	notFound := fmt.Sprintf("the APIExport %q does not exist", pin.name)
	if pin.identity == "" {
		switch export, err := s.Export(&tx.Reader, pin.cluster, pin.name); {
		case err != nil:
			return nil, "", "", err
		case export == nil:
			return nil, "APIExportNotFound", notFound, nil
		case export.Status.IdentityHash == "":
			return nil, "MissingIdentityHash", fmt.Sprintf("the APIExport %q has no identity yet", pin.name), nil
		default:
			pin.identity = export.Status.IdentityHash
			object.Annotate(binding, identityAnnotation, pin.identity)
		}
	}
	switch record, err = s.records.Get(&tx.Reader, pin.key()); {
	case err != nil:
		return nil, "", "", err
	case record == nil:
		return nil, "WaitingForEstablished", fmt.Sprintf("the APIExport %q has not been published yet", pin.name), nil
	case record.Withdrawn:
		return record, "APIExportNotFound", notFound + " any more, or has another identity", nil
	case len(record.Problems) > 0:
		return record, "InternalError", "the APIExport is invalid: " + strings.Join(record.Problems, "; "), nil
	}
	return record, "", "", nil
}

// bindResources takes each offered resource whose names are free, and says why it could not take the others.
func (s *Sharing) bindResources(
	tx *kv.Tx, id logicalcluster.ID, binding *apis.APIBinding, record *published,
) (conflicts []string, err error) {
	info, err := s.env.Clusters.Get(&tx.Reader, id)
	if err != nil || info == nil {
		return nil, err
	}
	entries, err := s.env.Catalog.List(&tx.Reader, id)
	if err != nil {
		return nil, err
	}
	owner := directory.Owner{Binding: binding.Name}
	var claimed []schema.GroupResource
	for i := range record.Offers {
		offer := &record.Offers[i]
		resource := offer.resource()
		mine := info.Owners[resource] == owner
		if !mine && (offer.Dropped || record.Withdrawn || info.Phase == core.PhaseDeleting) {
			continue
		}
		found := catalog.Conflicts(entries, owner, resource.Group, offer.Outline.Spec.Names)
		if len(found) > 0 {
			conflicts = append(conflicts,
				fmt.Sprintf("naming conflict with %s: %s cannot use the name %q", found[0].Holder(), resource, found[0].Name))
		}
		if !mine {
			if len(found) > 0 {
				continue
			}
			entry := *record.entries[resource]
			entry.Owner = owner
			claimed, entries = append(claimed, resource), append(entries, &entry)
		}
		reportBound(id, binding, offer)
	}
	if len(claimed) == 0 {
		return conflicts, nil
	}
	return conflicts, s.env.Catalog.Claim(tx, id, owner, claimed...)
}

func reportBound(id logicalcluster.ID, binding *apis.APIBinding, offer *offer) {
	resource, all := offer.resource(), &binding.Status.BoundResources
	i := slices.IndexFunc(*all, func(b apis.BoundResource) bool { return b.Group == resource.Group && b.Resource == resource.Resource })
	if i < 0 {
		i, *all = len(*all), append(*all, apis.BoundResource{Group: resource.Group, Resource: resource.Resource})
	}
	bound := &(*all)[i]
	bound.Schema = apis.BoundSchema{Name: offer.SchemaName, UID: string(offer.SchemaUID), IdentityHash: pinOf(binding).identity}
	if stored := offer.storedIn(id); stored != nil {
		bound.StorageVersions = stored
	} else {
		bound.StorageVersions = union(bound.StorageVersions, []string{offer.storage()})
	}
}

// reportProgress sets the summary conditions. An empty reason means that all is bound.
func reportProgress(status *apis.APIBindingStatus, reason, message string) {
	if reason == "" {
		status.Phase = apis.PhaseBound
		status.Conditions.MarkTrue(bindingUpToDate)
	} else {
		status.Conditions.MarkFalse(bindingUpToDate, reason, conditions.SeverityError, message)
	}
	for _, summary := range []string{InitialBindingCompleted, ready} {
		if status.Phase == apis.PhaseBound {
			status.Conditions.MarkTrue(summary)
		} else {
			status.Conditions.MarkFalse(summary, reason, conditions.SeverityError, message)
		}
	}
}
