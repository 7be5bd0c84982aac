package apiexport

import (
	"errors"
	"maps"

	"k8s.io/apimachinery/pkg/runtime/schema"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Each stored object says which providers could see it when it was written: a
// bound one names its export in its header, and a claimed one has a label for
// each claimant. When that changes, a job writes the objects again, so each
// enters or leaves a provider's watch at a revision of its own. Tags and labels grant
// nothing: only the live binding does.

// exportTagOf is enough of an export's digest to tell apart the exports of one identity.
func exportTagOf(digest string) string { return digest[:min(len(digest), 12)] }

func claimLabelOf(digest string) string { return admissionchain.ClaimedDomain + "/" + digest }

func (s *Kinds) installProviderLabels() {
	s.labelling = s.deps.Jobs.Register("claims", s.relabel)
	s.awaitingRoom = s.deps.Jobs.Register("claims-room", s.awaitRoom)
	s.announcing = s.deps.Jobs.Register("announce", s.announce)
}

// LabelForProviders returns stored itself if its export tag and claim labels are right. In a transaction it makes
// a precondition of all that they depend on, so no write slips past the job that renews them.
func (s *Kinds) LabelForProviders(r *kv.Reader, stored *object.Stored) (*object.Stored, error) {
	info, err := s.deps.Clusters.Get(r, stored.Cluster)
	if err != nil {
		return nil, err
	}
	if info == nil {
		info = &directory.Info{}
	}
	if stored.Resource.IsBound() {
		owner, err := s.binding(r, stored.Cluster, info.Owners[stored.Resource.GroupResource()].Binding)
		if err != nil {
			return nil, err
		}
		if owner != nil && stored.Export != exportTagOf(owner.digest) {
			stored = new(*stored)
			stored.Export = exportTagOf(owner.digest)
		}
	}
	return s.label(r, stored, info.Claimants[stored.Resource.GroupResource()])
}

func (s *Kinds) label(r *kv.Reader, stored *object.Stored, claimants []string) (*object.Stored, error) {
	meta, err := stored.Meta()
	if err != nil {
		return nil, err
	}
	wanted := withoutClaimLabels(meta.Labels)
	for _, name := range claimants {
		claimant, err := s.binding(r, stored.Cluster, name)
		if err != nil {
			return nil, err
		}
		for i := 0; claimant != nil && i < len(claimant.grants); i++ {
			if grant := claimant.grants[i]; grant.Resource == stored.Resource && grant.Labels() && grant.Covers(meta) {
				if wanted == nil {
					wanted = map[string]string{}
				}
				wanted[claimLabelOf(claimant.digest)] = grant.label
			}
		}
	}
	if maps.Equal(wanted, meta.Labels) {
		return stored, nil
	}
	meta = meta.DeepCopy()
	meta.Labels = wanted
	return stored.WithMeta(meta)
}

// relabel renews the claim labels on all that a binding claims or has claimed, and then forgets what it no longer does.
func (s *Kinds) relabel(job *jobs.Job) error {
	id, name := logicalcluster.ID(job.Args[0]), job.Args[1]
	info, err := s.deps.Clusters.Get(job.Reader, id)
	if err != nil || info == nil {
		return err
	}
	if err := s.rewrite(job, id, name, info.Claimants.ClaimedBy(name), nil); err != nil || job.Waiting() {
		return err
	}
	return job.Update(func(tx *kv.Tx) error {
		if current, err := job.Current(tx); err != nil || !current {
			return err
		}
		var claimed []schema.GroupResource
		if binding, err := s.binding(&tx.Reader, id, name); err != nil {
			return err
		} else if binding != nil {
			claimed = namesOf(binding.grants)
		}
		return errors.Join(
			job.Finish(tx),
			s.deps.Clusters.Edit(tx, id, func(lc *core.LogicalCluster) error { return directory.SetClaims(lc, name, claimed) }),
			s.Reconsider(tx, id, name))
	})
}

// announce gives an event to every object that a binding shows its provider.
func (s *Kinds) announce(job *jobs.Job) error {
	id, name := logicalcluster.ID(job.Args[0]), job.Args[1]
	info, errInfo := s.deps.Clusters.Get(job.Reader, id)
	binding, errBinding := s.binding(job.Reader, id, name)
	if err := errors.Join(errInfo, errBinding); err != nil || info == nil || binding == nil {
		return err
	}
	return s.rewrite(job, id, name, append(info.OwnedBy(name), info.Claimants.ClaimedBy(name)...), func(stored *object.Stored) bool {
		meta, err := stored.Meta()
		return stored.Export == exportTagOf(binding.digest) || (err == nil && meta.Labels[claimLabelOf(binding.digest)] != "")
	})
}

// rewrite writes again the objects whose tag or labels are wrong, and any that anyway chooses. It needs no schema, and prunes nothing.
func (s *Kinds) rewrite(
	job *jobs.Job, id logicalcluster.ID, binding string, resources []schema.GroupResource, anyway func(*object.Stored) bool,
) error {
	objects := s.deps.Objects
	var prefixes []kv.Prefix
	for _, resource := range resources {
		entry, err := s.deps.Catalog.Lookup(job.Reader, id, resource)
		if err != nil {
			return err
		}
		if entry != nil && entry.Resource != (object.Resource{}) {
			prefixes = append(prefixes, entry.Resource.In(id, ""))
		}
	}
	return job.WalkAll(prefixes, func(entry *kv.Entry) error {
		seen, err := objects.Open(job.Context(), entry)
		if err != nil {
			return err
		}
		if labelled, err := s.LabelForProviders(job.Reader, seen); err != nil || (labelled == seen && (anyway == nil || !anyway(seen))) {
			return err
		}
		err = job.Update(func(tx *kv.Tx) error {
			old, err := objects.Get(&tx.Reader, seen.Ref)
			if err != nil || old == nil {
				return err
			}
			if written, err := objects.Write(tx, old, new(*old)); err != nil || written != old || anyway == nil {
				return err
			}
			return objects.Touch(tx, seen.Ref)
		})
		if errors.Is(err, kv.ErrTooLarge) {
			return job.Update(func(tx *kv.Tx) error { return s.noteOversized(tx, id, binding, seen) })
		}
		return err
	})
}
