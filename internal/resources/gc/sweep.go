// Package gc deletes what others leave behind. It reads only metadata, so
// it needs no schema and calls no webhook.
package gc

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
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
	// sweepBatch bounds the objects of one resource that one run removes, so that other jobs get a turn.
	sweepBatch = 256
	// sweepWriters commit at once, which lets etcd sync their transactions together.
	sweepWriters = 8
	// unreadableRetry is for a key that may come back, such as that of a KMS.
	unreadableRetry = 30 * time.Second
)

// Remains counts the objects that have been asked to go and have not gone.
type Remains struct {
	// Resources counts them by resource, and Finalizers by what holds them.
	Resources, Finalizers map[string]int
	// Example names one of them.
	Example string
	// Unreadable, if set, says which of them cannot be read, and why. Its finalizers are unknown, so it stays.
	Unreadable string
}

// DeleteContents removes the objects below the prefixes as DELETE would. Until they are
// all gone it keeps the job open; it then returns what is held up, or nil while
// it is still making progress. The prefixes must be closed to new objects.
func DeleteContents(job *jobs.Job, objects *object.Store, prefixes []kv.Prefix) (empty bool, held *Remains, err error) {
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
		writers.SetLimit(sweepWriters)
		for _, round := range found.rounds {
			writers.Go(func() error { return jobs.RecoverPanic(func() error { return remove(job, objects, round) }) })
		}
		if err := writers.Wait(); err != nil {
			return false, nil, err
		}
		prefixes = found.occupied
	}
}

type findings struct {
	occupied []kv.Prefix
	// rounds are the objects yet to be asked to go, with at most one of each resource in a round.
	rounds [][]object.Ref
	held   Remains
}

// survey goes on from where the last one found something due. Only when nothing
// is due from there does it read all that remains, to say what that is.
func survey(job *jobs.Job, objects *object.Store, prefixes []kv.Prefix) (*findings, error) {
	occupied, err := job.Occupied(prefixes, 0)
	if err != nil {
		return nil, err
	}
	found := &findings{occupied: occupied, held: Remains{Resources: map[string]int{}, Finalizers: map[string]int{}}}
	bookmarks, partial := job.Bookmarks(), false
	for _, prefix := range occupied {
		partial = partial || bookmarks[prefix] != ""
		for due, from := 0, bookmarks[prefix]; due < sweepBatch; {
			page, err := job.Page(prefix, kv.PageOptions{From: from, Limit: sweepBatch})
			if err != nil {
				return nil, err
			}
			if due == 0 && from != "" {
				bookmarks[prefix] = from
			}
			due, from = found.note(job, objects, page, due), page.Next()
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

// note sorts a page's objects into the held and the due, and returns the new count of the due.
func (f *findings) note(job *jobs.Job, objects *object.Store, page *kv.Page, due int) int {
	for i := range page.Entries {
		ref := object.RefOf(page.Entries[i].Key)
		meta, err := metadataOf(job, objects, &page.Entries[i])
		switch {
		case kv.IsDamage(err):
			f.held.Unreadable = ref.String() + " is damaged in the store, and an administrator of the server must delete it"
		case err != nil:
			f.held.Unreadable = err.Error()
		case !object.Terminating(meta):
			if due == len(f.rounds) {
				f.rounds = append(f.rounds, nil)
			}
			f.rounds[due] = append(f.rounds[due], ref)
			due++
			continue
		default:
			for _, finalizer := range meta.Finalizers {
				f.held.Finalizers[finalizer]++
			}
		}
		f.held.Resources[ref.Resource.Name+"."+ref.Resource.Group]++
		f.held.Example = cmp.Or(f.held.Example, ref.String())
	}
	return due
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

// ResourcesMessage says what remains, in the words of Kubernetes' namespace conditions.
func (r *Remains) ResourcesMessage() string {
	return "Some resources are remaining: " + list(r.Resources, "%s has %d resource instances")
}

// FinalizersMessage says what holds it, for a container such as "namespace".
func (r *Remains) FinalizersMessage(container string) string {
	return "Some content in the " + container + " has finalizers remaining: " + list(r.Finalizers, "%s in %d resource instances")
}

// Message says both, and names one object to start with.
func (r *Remains) Message(container string) string {
	message := r.ResourcesMessage() + ", such as " + r.Example
	if len(r.Finalizers) > 0 {
		message += ". " + r.FinalizersMessage(container)
	}
	if r.Unreadable != "" {
		message += ". Deletion failed: " + r.Unreadable
	}
	return message
}

func list(counts map[string]int, format string) string {
	const most = 20
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf(format, name, counts[name]))
	}
	if len(parts) > most {
		parts = append(parts[:most], fmt.Sprintf("and %d more", len(parts)-most))
	}
	return strings.Join(parts, ", ")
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
