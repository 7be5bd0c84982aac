package object

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Storage is the storage.Interface under the upstream registry. The registry's
// keys hold only a namespace and a name; the rest comes from the Target.
type Storage struct {
	Objects *Store
	// Prefix starts each of the registry's keys, as in "/configmaps".
	Prefix string
	Codec  Codec
	New    func() runtime.Object
	// BookmarkEvery is how often a quiet watch gets a bookmark.
	BookmarkEvery time.Duration
}

var _ storage.Interface = (*Storage)(nil)

// locate splits one of the registry's keys into the segments after the prefix.
func (s *Storage) locate(ctx context.Context, key string, recursive bool) (*Target, []string, error) {
	key, err := storage.PrepareKey(s.Prefix+"/", key, recursive)
	if err != nil {
		return nil, nil, err
	}
	target := TargetFrom(ctx)
	if target == nil {
		return nil, nil, errNoTarget
	}
	segments := strings.Split(key[len(s.Prefix)+1:], "/")
	if recursive {
		segments = segments[:len(segments)-1]
	}
	if len(segments) > 2 {
		return nil, nil, fmt.Errorf("invalid key: %q has more than a namespace and a name", key)
	}
	return target, segments, nil
}

func (s *Storage) ref(ctx context.Context, key string) (Ref, error) {
	target, segments, err := s.locate(ctx, key, false)
	if err != nil {
		return Ref{}, err
	}
	if target.Cluster == logicalcluster.Wildcard {
		return Ref{}, apierrors.NewBadRequest("an object cannot be named in the `*` logical cluster")
	}
	return target.ref(segments), nil
}

func (t *Target) ref(segments []string) Ref {
	if len(segments) == 2 {
		return t.Resource.Ref(t.Cluster, segments[0], segments[1])
	}
	return t.Resource.Ref(t.Cluster, "", segments[0])
}

// Get implements storage.Interface.
func (s *Storage) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	ref, err := s.ref(ctx, key)
	if err != nil {
		return err
	}
	page, err := readWithRoom(ctx, func() (*kv.Page, error) {
		return s.Objects.page(s.Objects.DB.Read(ctx), TargetFrom(ctx), ref.Key(), kv.PageOptions{})
	})
	if err != nil {
		return APIError(err)
	}
	if err := checkNotOlder(page.Revision, opts.ResourceVersion); err != nil {
		return err
	}
	var stored *Stored
	if len(page.Entries) > 0 {
		stored, err = s.openVisible(ctx, &page.Entries[0])
	}
	switch {
	case err != nil:
		return APIError(nameDamage(ctx, ref.Key(), err))
	case stored != nil:
		return s.answer(ctx, TargetFrom(ctx).answerTo(Get), stored, stored.Revision, out)
	case opts.IgnoreNotFound:
		return runtime.SetZeroValue(out)
	}
	return storage.NewKeyNotFoundError(key, 0)
}

// openVisible returns nil for nil, and for an object that the request's target hides.
func (s *Storage) openVisible(ctx context.Context, entry *kv.Entry) (*Stored, error) {
	stored, err := s.Objects.Open(ctx, entry)
	if err != nil {
		return nil, err
	}
	if shown, err := TargetFrom(ctx).Shows(stored); err != nil || !shown {
		return nil, err
	}
	return stored, nil
}

// decodeOver is decode for an object that may not be empty.
func (s *Storage) decodeOver(stored *Stored, revision int64, out runtime.Object) error {
	if out == nil {
		return nil
	}
	if err := runtime.SetZeroValue(out); err != nil {
		return err
	}
	return decode(s.Codec, stored, revision, out)
}

func checkNotOlder(revision int64, resourceVersion string) error {
	wanted, err := versioner.ParseResourceVersion(resourceVersion)
	if err != nil {
		return apierrors.NewBadRequest(fmt.Sprintf("invalid resource version: %v", err))
	}
	if wanted > uint64(revision) {
		return storage.NewTooLargeResourceVersionError(wanted, uint64(revision), 1)
	}
	return nil
}

// Versioner implements storage.Interface.
func (s *Storage) Versioner() storage.Versioner { return versioner }

// Stats implements storage.Interface. It counts objects and leaves their size at zero.
func (s *Storage) Stats(ctx context.Context) (storage.Stats, error) {
	selected, err := s.selection(ctx, s.Prefix, true)
	if err != nil {
		return storage.Stats{}, err
	}
	count, err := s.Objects.DB.Read(ctx).Count(selected.within, kv.PageOptions{})
	return storage.Stats{ObjectCount: count}, APIError(err)
}

// GetCurrentResourceVersion implements storage.Interface.
func (s *Storage) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	page, err := s.Objects.DB.Read(ctx).Page(kv.Meta, kv.PageOptions{Limit: 1})
	if err != nil {
		return 0, APIError(err)
	}
	return uint64(page.Revision), nil
}

// CompactRevision implements storage.Interface.
func (s *Storage) CompactRevision() int64 { return s.Objects.DB.Compacted() }

// ReadinessCheck implements storage.Interface. There is no cache to wait for.
func (s *Storage) ReadinessCheck() error { return nil }

// RequestWatchProgress is only ever called by the upstream watch cache, which is not used.
func (s *Storage) RequestWatchProgress(context.Context) error { return errors.ErrUnsupported }

// EnableResourceSizeEstimation is only ever called by the upstream watch cache, which is not used.
func (s *Storage) EnableResourceSizeEstimation(storage.KeysFunc) error { return errors.ErrUnsupported }
