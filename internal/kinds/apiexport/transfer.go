package apiexport

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// A workspace that is moved or brought back takes along the published forms of the exports that it has and that it binds.
// Its new shard could not make them again: they outlast their schemas, and their exports.

// exportOf takes a binding or an export.
func (s *Kinds) exportOf(stored *object.Stored) (exportRef, error) {
	if stored.Resource == s.Bindings.Resource {
		binding, err := s.Bindings.Open(stored)
		if err != nil {
			return exportRef{}, err
		}
		return pinOf(binding), nil
	}
	export, err := s.Exports.Open(stored)
	if err != nil {
		return exportRef{}, err
	}
	return exportRef{export.Status.IdentityHash, stored.Cluster, stored.Name}, nil
}

// isPublished leaves out the root's exports, which every shard has.
func (e exportRef) isPublished() bool { return e.identity != "" && !IsRootExport(e.cluster, e.name) }

// PinnedIdentity returns that of a binding's export, or nothing.
func PinnedIdentity(binding *metav1.ObjectMeta) string {
	return binding.Annotations[identityAnnotation]
}

// IndexBinding returns the key that a binding's own hooks keep.
func (s *Kinds) IndexBinding(stored *object.Stored) ([]kv.Key, error) {
	ref, err := s.exportOf(stored)
	return []kv.Key{ref.consumers().Key(string(stored.Cluster), stored.Name)}, err
}

// PublishedFor returns where the published form of a binding's or an export's own export lies, its definitions first.
func (s *Kinds) PublishedFor(stored *object.Stored) ([]kv.Range, error) {
	ref, err := s.exportOf(stored)
	if err != nil || !ref.isPublished() {
		return nil, err
	}
	return []kv.Range{ref.blobs(), ref.key()}, nil
}

// Adopt adds to this shard's published form of an export what another has: the resources that only its consumers still hold,
// and the versions in which their objects may lie. The definitions must be here already.
func (s *Kinds) Adopt(tx *kv.Tx, key kv.Key, value []byte) error {
	ref, next := refOfArgs(kv.Exports.Split(key)), publishedExport{}
	if err := json.Unmarshal(value, &next); err != nil {
		return fmt.Errorf("the published export %s is damaged: %w", ref.name, err)
	}
	current, err := s.published.Get(&tx.Reader, key)
	if err != nil {
		return err
	}
	theirs := next.Resources
	if next.Resources = nil; current != nil {
		next = current.publishedExport
		next.Resources = slices.Clone(next.Resources)
	}
	for _, other := range theirs {
		own := next.find(other.resource())
		if own == nil {
			if source, err := ref.source(&tx.Reader, &other); err != nil || source == nil {
				return cmp.Or(err, fmt.Errorf("the definition of %s has not arrived", other.resource()))
			}
			other.Dropped = other.Dropped || current != nil
			next.Resources = append(next.Resources, other)
			own = &next.Resources[len(next.Resources)-1]
		} else if other.migrated() && other.storage() == own.storage() {
			continue
		}
		if own.Stored != nil {
			own.Stored = union(own.Stored, other.Stored, []string{other.storage()})
		}
		if own.Lagging = nil; !own.migrated() {
			s.migrating.Add(tx, ref.args()...)
		}
	}
	return s.writePublished(tx, ref, &next)
}

// ObserveArrival has a binding or an export that has come to this shard catch up with what has happened to the export since.
func (s *Kinds) ObserveArrival(tx *kv.Tx, change object.Change) error {
	ref, err := s.exportOf(change.New)
	switch {
	case err != nil || IsRootExport(ref.cluster, ref.name):
		return err
	case change.Resource == s.Exports.Resource:
		s.publishing.Add(tx, string(change.Cluster), change.Name)
		return nil
	}
	s.rebinding.Add(tx, string(change.Cluster), change.Name)
	if err := s.KeepExport(&tx.Reader, ref.cluster, ref.name); err != nil || ref.identity == "" {
		return err
	}
	if !s.deps.Placement.Owns(ref.cluster) {
		s.importing.Add(tx, ref.args()...)
		return nil
	}
	if exists, err := s.stillExists(&tx.Reader, ref); err != nil || !exists {
		return cmp.Or(err, s.withdraw(tx, ref))
	}
	s.publishing.Add(tx, string(ref.cluster), ref.name) // which removes the definitions that have come in vain
	return nil
}

// ObserveDeparture has the published form go that only an erased binding or export has needed.
func (s *Kinds) ObserveDeparture(tx *kv.Tx, change object.Change) error {
	ref, err := s.exportOf(change.Old)
	switch {
	case err != nil || !ref.isPublished():
		return err
	case change.Resource == s.Exports.Resource && s.deps.Placement.Owns(change.Cluster):
		return s.withdraw(tx, ref)
	}
	s.retiring.Add(tx, ref.args()...)
	return nil
}
