package object

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	// maxPage bounds one read of a list.
	maxPage = 10000
	// spareKeys are read beyond those that are expected to fill a part.
	spareKeys = 16
	// A part of a list ends when it weighs this much. The first is larger, since most lists then have only one.
	firstPartBytes, partBytes = 4 << 20, 2 << 20
	// wholeListBytes bounds a list that cannot be read in parts.
	wholeListBytes = 32 << 20
)

// Place is how far a list has come. Each call of GetList returns the next part, and the last has the list's metadata.
type Place struct {
	// More is set if another part follows.
	More bool

	revision int64
	from     kv.Key
	// items counts those of all parts so far, and keys what the last part went through.
	items, keys int64
}

// Rewind has the same list start again.
func (p *Place) Rewind() { *p = Place{revision: p.revision} }

// selection is the keys of a list or a watch.
type selection struct {
	objects *Store
	target  *Target
	within  kv.Range
	// base is what continue tokens are relative to, so that they cannot leave the selection.
	base string
	// namespace narrows a wildcard, whose keys for one namespace do not lie together.
	namespace string
	// hidden has the workspaces that a wildcard leaves out: at the revision of its last page or, in a watch, of its last event.
	hidden   map[string]bool
	hiddenAt int64
}

func (s *Storage) selection(ctx context.Context, key string, recursive bool) (*selection, error) {
	target, segments, err := s.locate(ctx, key, recursive)
	if err != nil {
		return nil, err
	}
	selected := &selection{objects: s.Objects, target: target}
	var prefix kv.Prefix
	switch {
	case target.Cluster == logicalcluster.Wildcard:
		// A name is in the field selector too, and is left to that.
		prefix = target.Resource.All()
		if target.AnyOrigin {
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

func (sel *selection) contains(key kv.Key) bool {
	return sel.within.Contains(key) && !sel.hides(key) && (sel.namespace == "" || RefOf(key).Namespace == sel.namespace)
}

func (sel *selection) page(r *kv.Reader, options kv.PageOptions) (page *kv.Page, err error) {
	if options.Revision > 0 && options.Revision < sel.target.Since {
		return nil, kv.ErrCompacted
	}
	if all, ok := sel.within.(kv.Prefix); ok && sel.target.Cluster == logicalcluster.Wildcard && sel.target.Among != "" {
		page, err = r.PageAmong(all, sel.target.Among, options)
	} else {
		page, err = sel.objects.page(r, sel.target, sel.within, options)
	}
	if err != nil {
		return nil, err
	}
	return page, sel.readHidden(r, page.Revision)
}

// listing gathers the items of a list.
type listing struct {
	*Storage
	target    *Target
	predicate *storage.SelectionPredicate
	// visible is for the objects of the present page. It is nil if the target hides nothing.
	visible func(*Stored) (bool, error)
	// answer takes the items unless it is nil.
	answer *Answer
	items  []runtime.Object
	count  int64
	// weight is that of this part, which ends at room.
	weight, room int64
	damaged      []kv.Key
	strict       bool
}

func (l *listing) full() bool { return l.predicate.Limit > 0 && l.count >= l.predicate.Limit }

// shows fails with errLeaving for an object that a strict list must not leave out.
func (l *listing) shows(stored *Stored) (bool, error) {
	if l.visible == nil {
		return true, nil
	}
	if shown, err := l.visible(stored); err != nil || shown || !l.strict {
		return shown, err
	}
	if leaving, err := l.target.Leaving(stored); err != nil || !leaving {
		return false, err
	}
	return false, errLeaving
}

// add takes the entry's object if the request may see it and the predicate accepts it.
func (l *listing) add(ctx context.Context, entry *kv.Entry) error {
	stored, err := l.Objects.Open(ctx, entry)
	if err != nil {
		return err
	}
	if shown, err := l.shows(stored); err != nil || !shown {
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
	if verbatim != nil {
		l.weight += stored.size() + 128
	} else {
		l.weight += weigh(stored, obj)
	}
	l.count++
	if l.answer != nil {
		return l.answer.addItem(verbatim, obj)
	}
	l.items = append(l.items, obj)
	return nil
}

// listPart reads the next part of a list. If strict, it returns errLeaving rather than leave out such an object.
func (s *Storage) listPart(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object, strict bool) error {
	selected, err := s.selection(ctx, key, opts.Recursive)
	if err != nil {
		return err
	}
	opts.Recursive = selected.base != ""
	revision, from, err := storage.ValidateListOptions(selected.base, versioner, opts)
	if err != nil {
		return err
	}
	place := cmp.Or(selected.target.Place, &Place{})
	options := kv.PageOptions{From: cmp.Or(place.from, kv.Key(from)), Revision: cmp.Or(place.revision, revision), Limit: maxPage}
	found := &listing{
		Storage: s, target: selected.target, predicate: &opts.Predicate, count: place.items, room: firstPartBytes, strict: strict,
	}
	if limit := opts.Predicate.Limit; limit > 0 {
		options.Limit = min(limit-place.items, maxPage)
	}
	if selected.target.Place == nil {
		found.room = wholeListBytes
	} else if place.More {
		found.room, options.Limit = partBytes, min(options.Limit, place.keys+1)
	}
	if answer := TargetFrom(ctx).answerTo(List); answer != nil && answer.JSON && verbatimCodec(s.Codec) != nil {
		found.answer = answer
	}

	keys, err := found.read(ctx, selected, &options, opts.ResourceVersion)
	*place = (Place{revision: options.Revision})
	if err != nil {
		return s.listError(err, selected, options, opts.Predicate.Continue != "")
	}
	if err := cmp.Or(found.reportDamage(ctx, selected.target), meta.SetList(list, found.items)); err != nil {
		return err
	}
	switch {
	case options.From == "":
	case found.full():
		return s.continueAt(ctx, list, selected, options, kv.Key(from), found)
	case selected.target.Place == nil:
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the %s that match take more than %d MiB",
			selected.target.Resource, wholeListBytes>>20))
	default:
		*place = Place{More: true, revision: options.Revision, from: options.From, items: found.count, keys: keys}
	}
	return versioner.UpdateList(list, uint64(options.Revision), "", nil)
}

// read takes items until the list or its part is full, and returns how many keys it went through.
// It leaves options at what follows, if anything does.
func (l *listing) read(ctx context.Context, selected *selection, options *kv.PageOptions, notOlderThan string) (keys int64, _ error) {
	r, claim := l.Objects.DB.Read(ctx), accounting.From(ctx).Memory
	for more := true; more && !l.full() && l.weight < l.room; more = options.From != "" {
		if l.weight > 0 && selected.target.Place != nil && !claim.TryHold(l.weight+copies*min(l.weight, kv.PageBytes)) {
			break // it can wait once this part has been sent
		}
		page, err := readWithRoom(ctx, func() (*kv.Page, error) { return selected.page(r, *options) })
		if err != nil {
			return 0, err
		}
		if err := checkNotOlder(page.Revision, notOlderThan); err != nil {
			return 0, err
		}
		if l.visible, err = l.target.visibleIn(selected.shown(page)); err != nil {
			return 0, err
		}
		// A selector that matches little would otherwise take very many reads.
		*options = kv.PageOptions{From: page.Next(), Revision: page.Revision, Limit: min(2*options.Limit, maxPage)}
		for i := range page.Entries {
			if err := ctx.Err(); err != nil {
				return 0, err
			}
			if l.full() || l.weight >= l.room {
				options.From = page.Entries[i-1].Key + "\x00"
				break
			}
			keys++
			if selected.contains(page.Entries[i].Key) {
				err := l.add(ctx, &page.Entries[i])
				if damage, ok := errors.AsType[*kv.DamageError](err); ok && damage.Key == page.Entries[i].Key {
					l.noteDamage(damage.Key)
				} else if err != nil {
					return 0, err
				}
			}
		}
		claim.Raise(l.weight + page.Bytes())
		if keys == int64(len(page.Entries)) && options.From != "" {
			if long, err := l.outgrowsFirstPart(r, selected, *options); err != nil || long {
				return keys, err
			}
		}
		if l.weight > 0 {
			// What does not fit into this part would be read again for the next.
			options.Limit = min(options.Limit, max(l.room-l.weight, 0)*keys/l.weight+spareKeys)
		}
	}
	return keys, nil
}

// outgrowsFirstPart tells, from the first page and the number of keys after it, whether a list of stored bytes will come in
// parts anyway. The first can then end at once, so that its client has something to read while the rest is read here.
func (l *listing) outgrowsFirstPart(r *kv.Reader, selected *selection, rest kv.PageOptions) (bool, error) {
	if l.room != firstPartBytes || l.answer == nil || l.visible != nil || selected.namespace != "" ||
		!l.predicate.Empty() || l.predicate.Limit > 0 || l.weight == 0 || l.weight >= l.room {
		return false, nil
	}
	rest.Limit = 1 + (l.room-l.weight)*l.count/l.weight
	keys, err := r.PageKeys(selected.within, rest)
	return err == nil && keys.More, err
}

// continueAt gives a list that began at first and has reached its limit the token for next.
func (s *Storage) continueAt(
	ctx context.Context, list runtime.Object, selected *selection, next kv.PageOptions, first kv.Key, found *listing,
) error {
	token, err := storage.EncodeContinue(string(next.From), selected.base, next.Revision)
	if err != nil {
		return err
	}
	var remaining *int64
	// With a filter, it would count what the list leaves out.
	if found.predicate.Empty() && selected.namespace == "" && selected.target.Visible == nil && len(selected.hidden) == 0 {
		whole := kv.PageOptions{From: first, Revision: next.Revision}
		if remaining, err = s.countRest(s.Objects.DB.Read(ctx), selected, whole, next.From, found.count); err != nil {
			return s.listError(err, selected, whole, found.predicate.Continue != "")
		}
	}
	return versioner.UpdateList(list, uint64(next.Revision), token, remaining)
}

// countRest returns how many entries follow a page. It leaves the count for the next page to
// find, since counting the rest anew for each would make a paged list quadratic.
func (s *Storage) countRest(r *kv.Reader, selected *selection, page kv.PageOptions, next kv.Key, taken int64) (*int64, error) {
	count := func(from kv.Key, build func(*kv.Reader) (int64, error)) (int64, error) {
		return s.Objects.counts.Get(r, kv.Hash(fmt.Sprintln(page.Revision, selected.base, from)), func(r *kv.Reader) (int64, int, error) {
			count, err := build(r)
			return count, 0, err
		})
	}
	all, err := count(page.From, func(r *kv.Reader) (int64, error) { return r.Count(selected.within, page) })
	if err != nil {
		return nil, err
	}
	rest, err := count(next, func(*kv.Reader) (int64, error) { return all - taken, nil })
	return &rest, err
}

// listError uses the words that Kubernetes' clients and tests look for.
func (s *Storage) listError(err error, selected *selection, options kv.PageOptions, continued bool) error {
	switch {
	case errors.Is(err, kv.ErrFutureRevision):
		return storage.NewTooLargeResourceVersionError(uint64(options.Revision), uint64(s.Objects.DB.Revision()), 1)
	case !errors.Is(err, kv.ErrCompacted):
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
