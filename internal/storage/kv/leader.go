package kv

import (
	"context"
	"errors"
	"time"

	"github.com/coppice-dev/coppice/internal/base/retry"
)

// ErrDeposed refuses the writes of a process that no longer leads.
var ErrDeposed = errors.New("another process leads now")

var (
	leaderKey  = Meta.Key("leader")
	leaderTerm = NewKeyProjection(func(_ context.Context, entry *Entry) (Term, int, error) {
		return Term(entry.revision()), 0, nil
	})
)

// Term is one spell of leadership.
type Term int64

// Require lets tx commit only during the term, however long its process was paused.
func (t Term) Require(tx *Tx) error {
	current, err := leaderTerm.Get(&tx.Reader, leaderKey)
	if err == nil && current != t {
		return ErrDeposed
	}
	return err
}

// Lead calls lead each time this process becomes the store's one leader, with
// a context that ends with the term. It returns when ctx has ended.
func (db *DB) Lead(ctx context.Context, lead func(context.Context, Term)) {
	retry.Forever(ctx, time.Second, "Could not take the lead; trying again", func(ctx context.Context) error {
		return db.leadOnce(ctx, lead)
	})
}

func (db *DB) leadOnce(ctx context.Context, lead func(context.Context, Term)) error {
	if db.local() {
		commit, err := db.Update(ctx, func(tx *Tx) error {
			tx.Put(leaderKey, nil)
			return nil
		})
		if err == nil {
			lead(ctx, Term(commit.Revision))
		}
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	lease, err := db.engine.Lease(ctx, leaseSeconds)
	if err != nil {
		return db.noteFull(err)
	}
	defer giveUp(lease)
	go func() {
		select {
		case <-lease.Lost():
			cancel()
		case <-ctx.Done():
		}
	}()

	for {
		term, changed, stop, err := db.campaign(ctx, lease)
		if err != nil {
			return err
		}
		if term != 0 {
			defer stop()
			db.leading.Store(true)
			defer db.leading.Store(false)
			lead(changed, term)
			return nil
		}
		<-changed.Done()
		stop()
	}
}

// campaign tries once for the leader key. The term is zero if someone else has
// it. Either way, changed ends when the key next changes.
func (db *DB) campaign(ctx context.Context, lease Lease) (term Term, changed context.Context, stop func(), err error) {
	key := db.at(leaderKey)
	revision, won, err := db.engine.Commit(ctx, []Precondition{{Span: key}}, []Write{{Span: key, Lease: lease}})
	if err != nil {
		return 0, nil, nil, err
	}
	revision = db.offset.fromEtcd(revision)
	if won {
		if revision, err = db.awaitRevision(ctx, revision); err != nil {
			return 0, nil, nil, err
		}
		term = Term(revision)
	}
	changed, notify := context.WithCancel(ctx)
	unlisten, err := db.OnChange(revision, []Range{leaderKey}, func(*Event) { notify() })
	if err != nil {
		notify()
		return 0, nil, nil, err
	}
	return term, changed, func() { unlisten(); notify() }, nil
}
