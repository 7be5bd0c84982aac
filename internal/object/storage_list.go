package object

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/store"
)

// maxPage bounds one read of a list.
const maxPage = 10000

// selection is the keys of a list or a watch.
type selection struct {
	target *Target
	within store.Range
	// base is what continue tokens are relative to, so that they cannot leave the selection.
	base string
	// namespace narrows a wildcard, whose keys for one namespace do not lie together.
	namespace string
}

func (s *Storage) selection(ctx context.Context, key string, recursive bool) (*selection, error) {
	target, segments, err := s.locate(ctx, key, recursive)
	if err != nil {
		return nil, err
	}
	selected := &selection{target: target}
	var prefix store.Prefix
	switch {
	case target.Cluster == logical.Wildcard:
		// A name is in the field selector too, and is left to that.
		if prefix = target.Resource.All(); target.AnyOrigin {
			prefix = target.Resource.anyOrigin()
		}
		if len(segments) == 2 || (recursive && len(segments) == 1) {
			selected.namespace = segments[0]
		}
	case recursive:
		prefix = target.Resource.In(target.Cluster, "").In(segments...)
	default:
		selected.within = target.ref(segments).Key()
		return selected, nil
	}
	selected.within, selected.base = prefix, string(prefix)
	return selected, nil
}

func (sel *selection) contains(key store.Key) bool {
	return sel.within.Contains(key) && (sel.namespace == "" || RefOf(key).Namespace == sel.namespace)
}

func (sel *selection) page(r *store.Reader, options store.PageOptions) (*store.Page, error) {
	if all, ok := sel.within.(store.Prefix); ok && sel.target.Cluster == logical.Wildcard && sel.target.Among != "" {
		return r.PageAmong(all, sel.target.Among, options)
	}
	return r.Page(sel.within, options)
}

// match returns the entry's object at revision if the predicate accepts it, or nil.
func (s *Storage) match(ctx context.Context, entry *store.Entry, revision int64, predicate *storage.SelectionPredicate) (runtime.Object, error) {
	stored, err := s.openVisible(ctx, entry)
	if err != nil || stored == nil {
		return nil, err
	}
	return s.matchStored(stored, revision, predicate)
}

func (s *Storage) matchStored(stored *Stored, revision int64, predicate *storage.SelectionPredicate) (runtime.Object, error) {
	obj := s.New()
	if err := s.decodeOver(stored, revision, obj); err != nil {
		return nil, err
	}
	if matches, err := predicate.Matches(obj); err != nil || !matches {
		return nil, err
	}
	return obj, nil
}

// GetList implements storage.Interface.
func (s *Storage) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	selected, err := s.selection(ctx, key, opts.Recursive)
	if err != nil {
		return err
	}
	opts.Recursive = selected.base != ""
	revision, from, err := storage.ValidateListOptions(selected.base, versioner, opts)
	if err != nil {
		return err
	}
	limit := opts.Predicate.Limit
	options := store.PageOptions{From: store.Key(from), Revision: revision, Limit: maxPage}
	if limit > 0 {
		options.Limit = min(limit, maxPage)
	}

	var (
		items     []runtime.Object
		last      store.Key
		remaining int64
	)
	full := func() bool { return limit > 0 && int64(len(items)) >= limit }
	for more := true; more; more = remaining > 0 && !full() {
		page, err := selected.page(s.Objects.DB.Read(ctx), options)
		if err != nil {
			return s.listError(err, selected, options, opts.Predicate.Continue != "")
		}
		if err := checkNotOlder(page.Revision, opts.ResourceVersion); err != nil {
			return err
		}
		remaining = page.Count
		for i := 0; i < len(page.Entries) && !full(); i++ {
			if err := ctx.Err(); err != nil {
				return APIError(err)
			}
			entry := &page.Entries[i]
			if last, remaining = entry.Key, remaining-1; !selected.contains(entry.Key) {
				continue
			}
			obj, err := s.match(ctx, entry, entry.Revision, &opts.Predicate)
			if err != nil {
				return err
			}
			if obj != nil {
				items = append(items, obj)
			}
		}
		// A selector that matches little would otherwise take very many reads.
		options = store.PageOptions{From: page.Next(), Revision: page.Revision, Limit: min(2*options.Limit, maxPage)}
	}

	token, count, err := storage.PrepareContinueToken(string(last), selected.base, options.Revision, remaining+limit, remaining > 0, opts)
	if err != nil {
		return err
	}
	if selected.namespace != "" || selected.target.Visible != nil {
		count = nil // it would count what the list leaves out
	}
	if err := meta.SetList(list, items); err != nil {
		return err
	}
	return versioner.UpdateList(list, uint64(options.Revision), token, count)
}

// listError uses the words that Kubernetes' clients and tests look for.
func (s *Storage) listError(err error, selected *selection, options store.PageOptions, continued bool) error {
	switch {
	case errors.Is(err, store.ErrFutureRevision):
		return storage.NewTooLargeResourceVersionError(uint64(options.Revision), uint64(s.Objects.DB.Revision()), 1)
	case !errors.Is(err, store.ErrCompacted):
		return APIError(err)
	case !continued:
		return apierrors.NewResourceExpired("The resourceVersion for the provided list is too old.")
	}
	expired := apierrors.NewResourceExpired("The provided continue parameter is too old to display a consistent list result. " +
		"List again from the start, or go on with this answer's token and accept that objects may have changed in between.")
	const latest = -1
	if expired.ErrStatus.Continue, err = storage.EncodeContinue(string(options.From), selected.base, latest); err != nil {
		return err
	}
	return expired
}
