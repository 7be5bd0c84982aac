package kv

import (
	"context"
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"k8s.io/klog/v2"
)

// leaseSeconds is how long background work pauses when a leader dies without a word.
const leaseSeconds = 5

// ErrDeposed refuses the writes of a process that no longer leads.
var ErrDeposed = errors.New("another process leads now")

var (
	leaderKey  = Meta.Key("leader")
	leaderView = NewKeyProjection(func(_ context.Context, entry *Entry) (Term, int, error) {
		return Term(entry.revision()), 0, nil
	})
)

// Term is one spell of leadership.
type Term int64

// Require lets tx commit only during the term, however long its process was paused.
func (t Term) Require(tx *Tx) error {
	current, err := leaderView.Get(&tx.Reader, leaderKey)
	if err == nil && current != t {
		return ErrDeposed
	}
	return err
}

// Lead calls lead each time this process becomes the store's one leader, with
// a context that ends with the term. It returns when ctx has ended.
func (db *DB) Lead(ctx context.Context, lead func(context.Context, Term)) {
	for ctx.Err() == nil {
		if err := db.leadOnce(ctx, lead); err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Could not take the lead; trying again")
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
		}
	}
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
	lease, err := db.engine.Client.Grant(ctx, leaseSeconds)
	if err != nil {
		return db.noteFull(classify(err))
	}
	session, err := concurrency.NewSession(db.engine.Client, concurrency.WithLease(lease.ID), concurrency.WithTTL(leaseSeconds))
	if err != nil {
		return classify(err)
	}
	defer func() {
		if err := session.Close(); err != nil {
			klog.V(2).InfoS("Could not give up the lease; it will expire", "err", err)
		}
	}()
	go func() {
		select {
		case <-session.Done():
			cancel()
		case <-ctx.Done():
		}
	}()

	for {
		term, changed, stop, err := db.campaign(ctx, lease.ID)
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
func (db *DB) campaign(ctx context.Context, lease clientv3.LeaseID) (term Term, changed context.Context, stop func(), err error) {
	key := db.prefix + string(leaderKey)
	response, err := db.engine.Client.Txn(ctx).
		If(clientv3.Compare(clientv3.CreateRevision(key), "=", 0)).
		Then(clientv3.OpPut(key, "", clientv3.WithLease(lease))).
		Commit()
	if err != nil {
		return 0, nil, nil, classify(err)
	}
	revision := db.offset.fromEtcd(response.Header.Revision)
	if response.Succeeded {
		term = Term(revision)
		if err := db.hub.await(ctx, revision); err != nil {
			return 0, nil, nil, err
		}
	}
	changed, notify := context.WithCancel(ctx)
	unlisten, err := db.OnChange(revision, []Range{leaderKey}, func(*Event) { notify() })
	if err != nil {
		notify()
		return 0, nil, nil, err
	}
	return term, changed, func() { unlisten(); notify() }, nil
}
