package object

import (
	"context"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Target says which objects a request is about. It travels in the context,
// because one Storage serves every workspace that has its schema.
type Target struct {
	Resource Resource
	// Cluster is logicalcluster.Wildcard for a list or watch across the shard.
	Cluster logicalcluster.ID
	// AnyOrigin widens a wildcard to every resource of the same name.
	AnyOrigin bool
	// Subresource is that of the request, such as "status".
	Subresource string
	Filter
	// Answer, if set, takes the stored bytes in place of a decoded result.
	Answer *Answer
	// Place, if set, lets a list be read in parts. Without it one that is large is refused.
	Place *Place
	// TableSpent, if set, is shared by the parts of a list.
	TableSpent *TableSpent
	// DeepReview has an access review ask what the roles alone allow, whoever may enter the workspace.
	DeepReview bool
	// ForDisplay is set for a list that a person will read.
	ForDisplay bool

	// Sources are the keys that decide whether and how the resource is served.
	// When one changes, a watch asks Recheck whether it may go on.
	Sources []kv.Range
	Recheck func(context.Context) (APIState, error)
	// Since is the revision at which the workspace came to this shard, if it has been moved. An earlier one is another shard's.
	Since int64
	// Stopping, once closed, ends a watch with a last bookmark.
	Stopping <-chan struct{}

	// mirror is set by Reflect.
	mirror *Mirror
	// annotations are all those of an object that is being validated without the server's.
	annotations map[string]string
	// hidden are the managedFields of that object, and of the one that it replaces.
	hidden [2]hiddenFields
}

// TableSpent is what the cells of one table have used so far: the cost of their expressions, and the bytes of their text.
type TableSpent struct {
	Cost  uint64
	Bytes int
}

// Filter narrows a target. The zero Filter hides nothing.
type Filter struct {
	// Visible, if set, hides objects from every verb: they cannot be listed, read or written.
	Visible func(*Stored) (bool, error)
	// WasVisible must be set if Visible looks beyond the object. It tells, from the
	// object alone, whether it was visible when it was written. A watch so learns
	// that something which its client may hold has left.
	WasVisible func(*Stored) (bool, error)
	// Leaving, if set, reports whether a hidden object still has a claim label or export tag whose removal watches are going to hear of.
	Leaving func(*Stored) (bool, error)
	// InBulk, if set, returns a function that answers as Visible does for the objects of one page of a wildcard, at a lower cost.
	InBulk func(*kv.Page) (func(*Stored) (bool, error), error)
	// Among, if set, is an index whose next segment names the only clusters that a wildcard needs to read.
	Among kv.Prefix
}

// Shows reports whether the target has such an object. Nil is never shown.
func (t *Target) Shows(stored *Stored) (bool, error) {
	if stored == nil || t == nil || t.Visible == nil {
		return stored != nil, nil
	}
	return t.Visible(stored)
}

// visibleIn returns what to ask in place of Visible about the objects of a page. It is nil if nothing is hidden.
func (t *Target) visibleIn(page *kv.Page) (func(*Stored) (bool, error), error) {
	if t.InBulk == nil || t.Cluster != logicalcluster.Wildcard || len(page.Entries) == 0 {
		return t.Visible, nil
	}
	return t.InBulk(page)
}

// APIState says what has become of the API that a watch was opened on.
type APIState int

const (
	// Unchanged lets the watch go on.
	Unchanged APIState = iota
	// Changed ends the watch at once, since it would misread newer objects. Its client resumes.
	Changed
	// Gone ends the watch after the events that it has queued, so that no deletion is missed.
	Gone
)

type targetKey struct{}

// WithTarget returns a context in which a Storage works on target.
func WithTarget(ctx context.Context, target *Target) context.Context {
	return context.WithValue(ctx, targetKey{}, target)
}

// TargetFrom returns the request's target, or nil.
func TargetFrom(ctx context.Context) *Target {
	target, _ := ctx.Value(targetKey{}).(*Target)
	return target
}
