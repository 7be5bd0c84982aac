package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/accounting"
)

// commit sends the transaction to the engine, and returns its revision once the broadcaster has applied it.
func (tx *Tx) commit() (int64, error) {
	db := tx.db
	writes, err := tx.engineWrites()
	if err == nil {
		err = tx.requireWritable()
	}
	if err != nil {
		return 0, err
	}
	if err := db.admit(tx.ctx, tx.grows); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(tx.ctx, callTimeout)
	defer cancel()
	if err := db.rollback.err(); err != nil {
		return 0, err
	}
	start, before := time.Now(), db.progress()
	revision, committed, err := db.send(ctx, tx.enginePreconditions(), writes)
	if err == nil && !committed {
		db.conflicts.Add(1)
		return 0, cmp.Or[error](tx.findConflict(), &conflict{})
	}
	revision = db.offset.fromEtcd(revision)
	if err == nil && !db.local() {
		err = db.checkProgress(before, progress{revision, revision})
	}
	if err := tx.noteSent(err); err != nil {
		return 0, err
	}
	db.commits.Add(1)
	db.commitTime.Add(int64(time.Since(start)))
	if revision, err = db.awaitRevision(ctx, revision); err != nil {
		// The write is durable, and each request waits for the broadcaster before it reads.
		klog.V(2).InfoS("Stopped waiting for the watch to deliver a write", "revision", revision, "err", err)
	}
	return revision, nil
}

func (tx *Tx) enginePreconditions() []Precondition {
	db := tx.db
	all := make([]Precondition, 0, len(tx.preconditions)+len(tx.empty))
	for key, revision := range tx.preconditions {
		all = append(all, Precondition{Span: db.at(key), Revision: db.offset.toEtcd(revision)})
	}
	for _, prefix := range tx.empty {
		all = append(all, Precondition{Span: Below(db.prefix + string(prefix))})
	}
	return all
}

// engineWrites checks the writes against the store's limits. On an external etcd it adds that of the head key, as the last.
func (tx *Tx) engineWrites() ([]Write, error) {
	db := tx.db
	writes := make([]Write, 0, len(tx.order)+1)
	resources := map[string]bool{}
	size := 0
	for _, key := range tx.order {
		if len(key) > MaxKeyBytes {
			return nil, fmt.Errorf("%w: a name makes a key of %d bytes, and the limit is %d", ErrTooLarge, len(key), MaxKeyBytes)
		}
		if err := db.refuseRemote(key); err != nil {
			return nil, err
		}
		if resource, isObject := key.resource(); isObject && (tx.bulk == "" || clusterOf(key) != tx.bulk) {
			if resources[resource] {
				return nil, fmt.Errorf("%w: %s", ErrSharedRevision, resource)
			}
			resources[resource] = true
		}
		write := Write{Span: db.at(key)}
		switch entry := tx.written[key]; {
		case entry == nil:
			write.Delete = true
		case tx.mayPack(entry):
			write.Value, write.packed = entry.Value, true
		default:
			write.Value = seal(key, entry.Value)
		}
		writes = append(writes, write)
		if !write.Delete {
			size += len(key) + len(write.Value)
		}
	}
	if size > maxTxBytes {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, size, maxTxBytes)
	}
	if !db.local() {
		writes = append(writes, db.put(headKey, nil))
	}
	return writes, nil
}

// send gets a transaction that only deletes past the alarm of a full external etcd.
func (db *DB) send(ctx context.Context, preconditions []Precondition, writes []Write) (revision int64, committed bool, _ error) {
	revision, committed, err := db.engine.Commit(ctx, preconditions, writes)
	if !errors.Is(db.noteFull(err), ErrFull) || db.local() {
		return revision, committed, err
	}
	head := len(writes) - 1
	if slices.ContainsFunc(writes[:head], func(write Write) bool { return !write.Delete }) {
		return 0, false, err
	}
	// Under its alarm a recent etcd takes deletes, but no put. See lastWrite for what a missing head means.
	writes[head].Delete = true
	return db.engine.Commit(ctx, preconditions, writes)
}

// noteSent takes the error, if any, of a transaction that etcd has been sent and whose preconditions are not known to have failed.
func (tx *Tx) noteSent(err error) error {
	if (err != nil && !errors.Is(err, ErrUnavailable)) || !slices.ContainsFunc(tx.order, Objects.Contains) {
		return err
	}
	if written := accounting.From(tx.ctx).Written; written != nil {
		written.Store(true)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnconfirmed, err)
	}
	return nil
}
