package gc

import (
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

const (
	// deleteBatch bounds the objects of one resource that one run removes, so that other jobs get a turn.
	deleteBatch = 256
	// deleteWriters commit at once, which lets etcd sync their transactions together.
	deleteWriters = 8
	// unreadableRetry is for a key that may come back, such as that of a KMS.
	unreadableRetry = 30 * time.Second
)

// DeleteContents removes the objects below the prefixes as DELETE would. Until they are
// all gone it keeps the job open; it then returns what is held up, or nil while
// it is still making progress. The prefixes must be closed to new objects.
func DeleteContents(job *jobs.Job, objects *object.Store, prefixes []kv.Prefix) (empty bool, held *Remaining, err error) {
	for firstLook := true; ; firstLook = false {
		found, err := survey(job, objects, prefixes)
		switch {
		case err != nil:
			return false, nil, err
		case len(found.occupied) == 0:
			return true, nil, nil
		case len(found.rounds) == 0:
			for _, prefix := range found.occupied {
				job.WaitFor(prefix)
			}
			if found.held.Unreadable != "" {
				klog.ErrorS(nil, "An object that cannot be read holds up a deletion", "cause", found.held.Unreadable, "job", job.Args)
				job.RetryAfter(unreadableRetry)
			}
			return false, &found.held, nil
		case !firstLook:
			job.RetryAfter(0)
			return false, nil, nil
		}
		var writers errgroup.Group
		writers.SetLimit(deleteWriters)
		for _, round := range found.rounds {
			writers.Go(func() error { return jobs.RecoverPanic(func() error { return remove(job, objects, round) }) })
		}
		if err := writers.Wait(); err != nil {
			return false, nil, err
		}
		prefixes = found.occupied
	}
}

// survey goes on from where the last one found something due. Only when nothing
// is due from there does it read all that remains, to say what that is.
func survey(job *jobs.Job, objects *object.Store, prefixes []kv.Prefix) (*findings, error) {
	occupied, err := job.Occupied(prefixes, 0)
	if err != nil {
		return nil, err
	}
	found := newFindings(occupied)
	bookmarks, partial := job.Bookmarks(), false
	for _, prefix := range occupied {
		partial = partial || bookmarks[prefix] != ""
		for due, from := 0, bookmarks[prefix]; due < deleteBatch; {
			page, err := job.Page(prefix, kv.PageOptions{From: from, Limit: deleteBatch})
			if err != nil {
				return nil, err
			}
			if due == 0 && from != "" {
				bookmarks[prefix] = from
			}
			for i := range page.Entries {
				meta, unreadable := metadataOf(job, objects, &page.Entries[i])
				due = found.note(object.RefOf(page.Entries[i].Key), meta, unreadable, due)
			}
			from = page.Next()
			if from == "" {
				break
			}
		}
	}
	if len(found.rounds) == 0 {
		for _, prefix := range prefixes {
			delete(bookmarks, prefix)
		}
		if partial {
			return survey(job, objects, prefixes)
		}
	}
	return found, nil
}

func metadataOf(job *jobs.Job, objects *object.Store, entry *kv.Entry) (*metav1.ObjectMeta, error) {
	stored, err := objects.Open(job.Context(), entry)
	if err != nil {
		return nil, err
	}
	return stored.Meta()
}

// remove asks the objects to go, in one transaction if their rules allow it.
func remove(job *jobs.Job, objects *object.Store, refs []object.Ref) error {
	err := job.Update(func(tx *kv.Tx) error {
		bytes := 0
		for _, ref := range refs {
			stored, err := objects.Get(&tx.Reader, ref)
			if err == nil && stored != nil {
				bytes += len(stored.Data)
				if bytes > kv.PageBytes && len(refs) > 1 {
					return kv.ErrTooLarge
				}
				err = objects.Remove(tx, stored)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if len(refs) > 1 && (errors.Is(err, kv.ErrSharedRevision) || errors.Is(err, kv.ErrTooLarge) || errors.Is(err, kv.ErrRunaway)) {
		half := len(refs) / 2
		return errors.Join(remove(job, objects, refs[:half]), remove(job, objects, refs[half:]))
	}
	return err
}

// RequireEmpty refuses the last delete of a container that still holds objects.
func RequireEmpty(tx *kv.Tx, container object.Ref, content []kv.Prefix) error {
	empty, err := tx.Empty(content...)
	if err == nil && !empty {
		return apierrors.NewConflict(container.Resource.GroupResource(), container.Name,
			errors.New("it still holds objects, which would be stranded: delete them, or remove their finalizers"))
	}
	return err
}
