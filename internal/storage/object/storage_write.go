package object

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/klog/v2"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/jsontree"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Create implements storage.Interface.
func (s *Storage) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	ref, err := s.ref(ctx, key)
	if err != nil {
		return err
	}
	if ttl != 0 {
		return errNoLeases
	}
	if version, err := versioner.ObjectResourceVersion(obj); err == nil && version != 0 {
		return storage.ErrResourceVersionSetOnCreate
	}
	next, err := s.Encode(ref, obj)
	if err != nil {
		return err
	}
	err = s.write(ctx, ref, out, TargetFrom(ctx).answerTo(Put), func(old *Stored) (*Stored, error) {
		if old != nil {
			return nil, storage.NewKeyExistsError(key, 0)
		}
		return next, nil
	})
	if storage.IsNotFound(err) {
		return storage.NewKeyExistsError(key, 0) // a hidden object has the name
	}
	return err
}

// GuaranteedUpdate implements storage.Interface. It ignores the suggested
// object, which only the upstream watch cache supplies.
func (s *Storage) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, _ runtime.Object,
) error {
	ref, err := s.ref(ctx, key)
	if err != nil {
		return err
	}
	return s.write(ctx, ref, out, TargetFrom(ctx).answerTo(Put), func(old *Stored) (*Stored, error) {
		if old == nil && !ignoreNotFound {
			return nil, storage.NewKeyNotFoundError(key, 0)
		}
		current, err := s.current(key, old, preconditions)
		if err != nil {
			return nil, err
		}
		var response storage.ResponseMeta
		if old != nil {
			response.ResourceVersion = uint64(old.Revision)
		}
		updated, ttl, err := tryUpdate(current, response)
		if err != nil {
			return nil, err
		}
		if ttl != nil && *ttl != 0 {
			return nil, errNoLeases
		}
		return s.Encode(ref, updated)
	})
}

// Delete implements storage.Interface. It ignores the suggested object, and
// does not offer the unsafe deletion of unreadable ones.
func (s *Storage) Delete(ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, _ runtime.Object, _ storage.DeleteOptions,
) error {
	ref, err := s.ref(ctx, key)
	if err != nil {
		return err
	}
	return s.write(ctx, ref, out, nil, func(old *Stored) (*Stored, error) {
		if old == nil {
			return nil, storage.NewKeyNotFoundError(key, 0)
		}
		current, err := s.current(key, old, preconditions)
		if err != nil {
			return nil, err
		}
		if err := validate(ctx, current); err != nil || !s.Objects.DeletesGracefully(ref.Resource) {
			return nil, err
		}
		return old.withDeletionTimestamp()
	})
}

// Encode returns an object as it would be stored. It saves the write pipeline from decoding the metadata
// of a custom object again, if the codec has had no reason to change it.
func (s *Storage) Encode(ref Ref, obj runtime.Object) (*Stored, error) {
	next, err := encode(s.Codec, ref, obj)
	custom, ok := obj.(*unstructured.Unstructured)
	if codec := verbatimCodec(s.Codec); err != nil || !ok || codec == nil || !codec.Verbatim(next.Header) {
		return next, err
	}
	metadata, _ := custom.Object["metadata"].(map[string]any)
	meta, version := jsontree.ObjectMeta(metadata), custom.GetAPIVersion()
	if meta == nil ||
		slices.ContainsFunc(meta.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool { return entry.APIVersion != version }) {
		return next, nil
	}
	delete(meta.Annotations, core.ClusterAnnotation)
	if len(meta.Annotations) == 0 {
		meta.Annotations = nil
	}
	next.meta = meta
	return next, nil
}

// Decode is the inverse of Encode.
func (s *Storage) Decode(stored *Stored) (runtime.Object, error) { return s.current("", stored, nil) }

// JSON returns an object of that kind on one line, without its resourceVersion.
func (s *Storage) JSON(stored *Stored, kind schema.GroupVersionKind) ([]byte, error) {
	if asVerbatim(s.Codec, stored) != nil {
		return stored.Data, nil
	}
	obj, err := s.Decode(stored)
	if err != nil {
		return nil, err
	}
	obj.GetObjectKind().SetGroupVersionKind(kind)
	obj.(metav1.Object).SetResourceVersion("")
	if custom, ok := obj.(*unstructured.Unstructured); ok {
		return json.Marshal(custom.Object)
	}
	return json.Marshal(obj)
}

// current decodes the object, or returns an empty one for nil, and checks the preconditions.
func (s *Storage) current(key string, stored *Stored, preconditions *storage.Preconditions) (runtime.Object, error) {
	obj := s.New()
	if stored != nil {
		if err := s.decodeOver(stored, stored.Revision, obj); err != nil {
			return nil, err
		}
	}
	return obj, preconditions.Check(key, obj)
}

// write makes one client's change and puts the outcome in answer or out. change returns nil for a delete.
func (s *Storage) write(ctx context.Context, ref Ref, out runtime.Object, answer *Answer, change func(old *Stored) (*Stored, error)) error {
	var result *Stored
	var unchanged bool
	claim, target := accounting.From(ctx).Memory, TargetFrom(ctx)
	attempt := func(tx *kv.Tx) error {
		old, err := s.Objects.Get(&tx.Reader, ref)
		if err != nil {
			return err
		}
		if need := needsRoom(2 * copies * old.size()); !claim.TryHold(int64(need)) {
			return need
		}
		if shown, err := target.Shows(old); err != nil || (old != nil && !shown) {
			return cmp.Or[error](err, storage.NewKeyNotFoundError(ref.Name, 0))
		}
		next, err := change(old)
		if err != nil {
			return err
		}
		written, err := s.Objects.writeFrom(tx, Origin{Client: true, Subresource: target.Subresource}, old, next)
		if err != nil {
			return err
		}
		if err := s.Objects.checkSpace(tx, old, written); err != nil {
			return err
		}
		result, unchanged = cmp.Or(written, old), written == old
		return nil
	}
	commit, err := s.Objects.DB.Update(ctx, attempt)
	for need := needsRoom(0); errors.As(err, &need); {
		if err = claim.Hold(ctx, int64(need)); err == nil {
			commit, err = s.Objects.DB.Update(ctx, attempt)
		}
	}
	if err != nil {
		return APIError(nameDamage(ctx, ref.Key(), err))
	}
	revision := commit.Revision
	if unchanged {
		revision = result.Revision
	}
	if commit.FollowedUp {
		if latest := s.followUp(ctx, result); latest != nil {
			result, revision = latest, latest.Revision
		}
	}
	return s.answer(ctx, answer, result, revision, out)
}

// checkSpace holds a client's change to its tenant's limits and the store's.
// A deletion, and the write that starts one, always pass, since they are the way out.
func (s *Store) checkSpace(tx *kv.Tx, old, next *Stored) error {
	if next == nil || next == old {
		return nil
	}
	growth := next.size() - old.size()
	if old != nil && Terminating(next.meta) {
		before, err := old.Meta()
		if err != nil || !Terminating(before) {
			return err
		}
		if entry, err := tx.Get(next.Key()); err != nil || entry == nil {
			return err
		}
		growth -= lastWordsBytes
	}
	if growth >= 0 {
		tx.Grows()
	}
	if check := s.pipeline.Limit; check != nil {
		return check(tx.Context(), old, next)
	}
	return nil
}

// lastWordsBytes is what a write can add to an object that is being deleted, even in a full store:
// its controller may report on it before it lets go.
const lastWordsBytes = 4 << 10

// followUp returns the object as the work done inside the request has left it,
// or nil if that cannot be told. The write has succeeded either way.
func (s *Storage) followUp(ctx context.Context, written *Stored) *Stored {
	latest, err := s.Objects.Get(s.Objects.DB.Read(ctx), written.Ref)
	if err != nil {
		klog.ErrorS(err, "Could not read an object back; answering with it as it was written", "key", written.Key())
		return nil
	}
	if latest == nil {
		return nil
	}
	before, errBefore := written.Meta()
	after, errAfter := latest.Meta()
	if errBefore != nil || errAfter != nil || before.UID != after.UID {
		return nil
	}
	return latest
}
