package sharing

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/cleanup"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/work"
)

// holdings is what a binding has in its workspace.
type holdings struct {
	resources []schema.GroupResource
	content   []store.Prefix
	// closed is set if the workspace takes no new objects.
	closed bool
}

// holdingsOf asks the workspace, not the binding's status, which only reports.
func (s *Sharing) holdingsOf(r *store.Reader, id logical.ID, binding *apis.APIBinding) (holdings, error) {
	info, err := s.env.Clusters.Get(r, id)
	if err != nil || info == nil {
		return holdings{}, err
	}
	h := holdings{closed: info.Phase == core.PhaseDeleting}
	for resource, owner := range info.Owners {
		if owner.Binding == binding.Name {
			h.resources = append(h.resources, resource)
			h.content = append(h.content, object.Bound(resource.Group, resource.Resource, pinOf(binding).identity).In(id, ""))
		}
	}
	return h, nil
}

func (s *Sharing) onBindingMark(tx *store.Tx, id logical.ID, binding *apis.APIBinding) error {
	s.env.Catalog.SetWaiting(tx, id, s, binding.Name, true, false)
	h, err := s.holdingsOf(&tx.Reader, id, binding)
	if err != nil {
		return err
	}
	if h.closed {
		if empty, err := tx.Empty(h.content...); err != nil || empty {
			object.RemoveFinalizer(binding, bindingFinalizer)
			return err
		}
	}
	object.AddFinalizer(binding, bindingFinalizer)
	s.unbinding.Add(tx, string(id), binding.Name)
	return nil
}

// unbind deletes a binding's objects, and then lets it go.
func (s *Sharing) unbind(job *work.Job) error {
	id, name := logical.ID(job.Args[0]), job.Args[1]
	binding, err := s.Bindings.Get(job.Reader, id, "", name)
	if err != nil || binding == nil {
		return err
	}
	h, err := s.holdingsOf(job.Reader, id, binding)
	if err != nil {
		return err
	}
	empty, held, err := cleanup.Sweep(job, s.env.Objects, h.content)
	if err != nil || (!empty && held == nil) {
		return err
	}
	return job.Update(func(tx *store.Tx) error {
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

func (s *Sharing) onBindingDelete(tx *store.Tx, id logical.ID, binding *apis.APIBinding) error {
	h, err := s.holdingsOf(&tx.Reader, id, binding)
	if err != nil {
		return err
	}
	if err := cleanup.RequireEmpty(tx, s.Bindings.Resource.Ref(id, "", binding.Name), h.content); err != nil {
		return err
	}
	tx.Delete(s.unbinding.Key(string(id), binding.Name))
	tx.Delete(indexKey(id, binding))
	if pin := pinOf(binding); pin.identity != "" {
		record, err := s.records.Get(&tx.Reader, pin.key())
		if err != nil {
			return err
		}
		if record != nil && record.Withdrawn {
			s.retiring.AddAndRun(tx, pin.args()...)
		}
	}
	return s.env.Catalog.Release(tx, id, h.resources...)
}
