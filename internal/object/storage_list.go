package object

import (
	"context"
	"errors"
	"fmt"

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

// listing gathers the items of a list.
type listing struct {
	*Storage
	predicate *storage.SelectionPredicate
	// answer takes the items unless it is nil.
	answer *Answer
	items  []runtime.Object
	count  int64
}

func (l *listing) full() bool { return l.predicate.Limit > 0 && l.count >= l.predicate.Limit }

// add takes the entry's object if the request may see it and the predicate accepts it.
func (l *listing) add(ctx context.Context, entry *store.Entry) error {
	stored, err := l.openVisible(ctx, entry)
	if err != nil || stored == nil {
		return err
	}
	var obj runtime.Object
	verbatim := l.answer.verbatim(l.Codec, stored)
	if verbatim == nil || !l.predicate.Empty() {
		obj = l.New()
		if err := l.decodeOver(stored, stored.Revision, obj); err != nil {
			return err
		}
		if matches, err := l.predicate.Matches(obj); err != nil || !matches {
			return err
		}
	}
	if l.count++; l.answer != nil {
		return l.answer.addItem(verbatim, obj)
	}
	l.items = append(l.items, obj)
	return nil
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
	options := store.PageOptions{From: store.Key(from), Revision: revision, Limit: maxPage}
	if limit := opts.Predicate.Limit; limit > 0 {
		options.Limit = min(limit, maxPage)
	}

	found := &listing{Storage: s, predicate: &opts.Predicate}
	if answer := AnswerFrom(ctx).For(List); answer != nil && answer.JSON && verbatimCodec(s.Codec) != nil {
		found.answer = answer
	}
	r := s.Objects.DB.Read(ctx)
	var last store.Key
	more := true
	for more && !found.full() {
		page, err := selected.page(r, options)
		if err != nil {
			return s.listError(err, selected, options, opts.Predicate.Continue != "")
		}
		if err := checkNotOlder(page.Revision, opts.ResourceVersion); err != nil {
			return err
		}
		more = page.More
		for i := range page.Entries {
			if err := ctx.Err(); err != nil {
				return APIError(err)
			}
			if found.full() {
				more = true
				break
			}
			if last = page.Entries[i].Key; selected.contains(last) {
				if err := found.add(ctx, &page.Entries[i]); err != nil {
					return err
				}
			}
		}
		// A selector that matches little would otherwise take very many reads.
		options = store.PageOptions{From: page.Next(), Revision: page.Revision, Limit: min(2*options.Limit, maxPage)}
	}

	var token string
	var remaining *int64
	if more {
		if token, err = storage.EncodeContinue(string(last)+"\x00", selected.base, options.Revision); err != nil {
			return err
		}
	}
	// With a filter, it would count what the list leaves out.
	if more && opts.Predicate.Empty() && selected.namespace == "" && selected.target.Visible == nil {
		options.From = store.Key(from)
		if remaining, err = s.countRest(r, selected, options, last+"\x00", found.count); err != nil {
			return s.listError(err, selected, options, opts.Predicate.Continue != "")
		}
	}
	if err := meta.SetList(list, found.items); err != nil {
		return err
	}
	return versioner.UpdateList(list, uint64(options.Revision), token, remaining)
}

// countRest returns how many entries follow a page. It leaves the count for the next page to
// find, since counting the rest anew for each would make a paged list quadratic.
func (s *Storage) countRest(r *store.Reader, selected *selection, page store.PageOptions, next store.Key, taken int64) (*int64, error) {
	count := func(from store.Key, build func(*store.Reader) (int64, error)) (int64, error) {
		return s.Objects.counts.Get(r, store.Hash(fmt.Sprintln(page.Revision, selected.base, from)), func(r *store.Reader) (int64, int, error) {
			count, err := build(r)
			return count, 0, err
		})
	}
	all, err := count(page.From, func(r *store.Reader) (int64, error) { return r.Count(selected.within, page) })
	if err != nil {
		return nil, err
	}
	rest, err := count(next, func(*store.Reader) (int64, error) { return all - taken, nil })
	return &rest, err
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
