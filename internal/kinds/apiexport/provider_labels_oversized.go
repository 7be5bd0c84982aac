package apiexport

import (
	"errors"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// oversizedAnnotation names, on a binding, an object that has no room for a claim's label.
const oversizedAnnotation = "internal.apis.kcp.io/oversized"

// noteOversized has the binding report the first such object, until that changes.
func (s *Kinds) noteOversized(tx *kv.Tx, id logicalcluster.ID, name string, stored *object.Stored) error {
	return s.Bindings.Edit(tx, id, "", name, func(binding *apis.APIBinding) error {
		if binding.Annotations[oversizedAnnotation] == "" {
			object.Annotate(binding, oversizedAnnotation, stored.String())
			s.awaitingRoom.Add(tx, append([]string{string(id), name}, kv.Objects.Split(stored.Key())...)...)
		}
		return nil
	})
}

// awaitRoom takes a cluster, a binding and an object's key. Once that object's claim labels are right,
// or it has gone, the labelling starts over to find any other.
func (s *Kinds) awaitRoom(job *jobs.Job) error {
	id, name, ref := logicalcluster.ID(job.Args[0]), job.Args[1], object.RefOf(kv.Objects.Key(job.Args[2:]...))
	binding, errBinding := s.binding(job.Reader, id, name)
	stored, errObject := s.deps.Objects.Get(job.Reader, ref)
	if err := errors.Join(errBinding, errObject); err != nil || binding == nil {
		return err
	}
	if stored != nil {
		labelled, err := s.LabelForProviders(job.Reader, stored)
		if err != nil {
			return err
		}
		if labelled != stored {
			job.WaitFor(ref.Key(), s.Bindings.Resource.In(id, ""))
			return nil
		}
	}
	return job.Update(func(tx *kv.Tx) error {
		s.labelling.Add(tx, string(id), name)
		return errors.Join(job.Finish(tx), s.Bindings.Edit(tx, id, "", name, func(binding *apis.APIBinding) error {
			delete(binding.Annotations, oversizedAnnotation)
			return nil
		}))
	})
}
