package apiexport

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/gc"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// holdings is what a binding has in its workspace.
type holdings struct {
	resources, claimed []schema.GroupResource
	content            []kv.Prefix
	// closed is set if the workspace takes no new objects.
	closed bool
}

// holdingsOf asks the workspace, not the binding's status, which only reports.
func (s *Kinds) holdingsOf(r *kv.Reader, id logicalcluster.ID, binding *apis.APIBinding) (holdings, error) {
	info, err := s.deps.Clusters.Get(r, id)
	if err != nil || info == nil {
		return holdings{}, err
	}
	h := holdings{
		resources: info.OwnedBy(binding.Name), claimed: info.Claimants.ClaimedBy(binding.Name), closed: info.Phase == core.PhaseDeleting,
	}
	for _, resource := range h.resources {
		h.content = append(h.content, object.Bound(resource.Group, resource.Resource, pinOf(binding).identity).In(id, ""))
	}
	return h, nil
}

func (s *Kinds) onBindingTerminate(tx *kv.Tx, id logicalcluster.ID, binding *apis.APIBinding) error {
	s.deps.Catalog.SetWaiting(tx, id, catalog.Binding, binding.Name, true, false)
	h, err := s.holdingsOf(&tx.Reader, id, binding)
	if err != nil {
		return err
	}
	if h.closed {
		if empty, err := tx.Empty(h.content...); err != nil || empty {
			object.RemoveFinalizer(binding, bindingFinalizer)
			return err
		}
	} else if err := s.handOver(tx, id, binding, h.resources); err != nil {
		return err
	}
	object.AddFinalizer(binding, bindingFinalizer)
	s.unbinding.Add(tx, string(id), binding.Name)
	return nil
}

// handOver gives each resource, with its objects, to a binding that waits for it with the same identity and schema.
func (s *Kinds) handOver(tx *kv.Tx, id logicalcluster.ID, leaving *apis.APIBinding, resources []schema.GroupResource) error {
	own, err := s.published.Get(&tx.Reader, pinOf(leaving).key())
	if err != nil || own == nil {
		return err
	}
	others, err := s.Bindings.List(&tx.Reader, id, "")
	if err != nil {
		return err
	}
	for _, other := range others {
		if other.Name == leaving.Name || pinOf(other).identity != own.ref.identity {
			continue
		}
		// These reads are preconditions: a successor that is deleted at this moment must not be left with the objects.
		successor, errBinding := s.binding(&tx.Reader, id, other.Name)
		published, errPublished := s.published.Get(&tx.Reader, pinOf(other).key())
		if err := errors.Join(errBinding, errPublished); err != nil {
			return err
		}
		if successor == nil || successor.terminating || published == nil || successor.pin != published.ref {
			continue
		}
		var adopted []schema.GroupResource
		resources = slices.DeleteFunc(resources, func(resource schema.GroupResource) bool {
			held, offered := own.find(resource), published.find(resource)
			if held != nil && offered != nil && held.SchemaUID == offered.SchemaUID && held.Virtual == offered.Virtual {
				adopted = append(adopted, resource)
			}
			return slices.Contains(adopted, resource)
		})
		for _, resource := range adopted {
			if err := s.adoptVersions(tx, published.ref, own.find(resource)); err != nil {
				return err
			}
		}
		if len(adopted) > 0 {
			s.rebinding.AddAndRun(tx, string(id), other.Name)
			s.announcing.AddAndRun(tx, string(id), other.Name)
			if err := s.deps.Catalog.Claim(tx, id, directory.Owner{Binding: other.Name}, adopted...); err != nil {
				return err
			}
		}
	}
	return nil
}

// unbind deletes a binding's objects, and then lets it go.
func (s *Kinds) unbind(job *jobs.Job) error {
	id, name := logicalcluster.ID(job.Args[0]), job.Args[1]
	binding, err := s.Bindings.Get(job.Reader, id, "", name)
	if err != nil || binding == nil {
		return err
	}
	h, err := s.holdingsOf(job.Reader, id, binding)
	if err != nil {
		return err
	}
	empty, held, err := gc.DeleteContents(job, s.deps.Objects, h.content)
	if err != nil || (!empty && held == nil) {
		return err
	}
	return job.Update(func(tx *kv.Tx) error {
		return s.Bindings.Edit(tx, id, "", name, func(binding *apis.APIBinding) error {
			const deleted = "BindingResourceDeleteSuccess"
			if !empty {
				binding.Status.Conditions.MarkFalse(deleted, "SomeFinalizersRemain", conditions.SeverityError, held.Message("workspace"))
				return nil
			}
			binding.Status.Conditions.MarkTrue(deleted)
			object.RemoveFinalizer(binding, bindingFinalizer)
			return job.Finish(tx)
		})
	})
}

func (s *Kinds) onBindingDelete(tx *kv.Tx, id logicalcluster.ID, binding *apis.APIBinding) error {
	h, err := s.holdingsOf(&tx.Reader, id, binding)
	if err != nil {
		return err
	}
	if err := gc.RequireEmpty(tx, s.Bindings.Resource.Ref(id, "", binding.Name), h.content); err != nil {
		return err
	}
	tx.Delete(s.unbinding.Key(string(id), binding.Name))
	tx.Delete(indexKey(id, binding))
	if len(h.claimed) > 0 && !h.closed {
		s.labelling.Add(tx, string(id), binding.Name)
	}
	if pin := pinOf(binding); pin.identity != "" {
		published, err := s.published.Get(&tx.Reader, pin.key())
		if err != nil {
			return err
		}
		if published != nil && published.Withdrawn {
			s.retiring.AddAndRun(tx, pin.args()...)
		}
	}
	return s.deps.Catalog.Release(tx, id, h.resources...)
}
