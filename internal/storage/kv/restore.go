package kv

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"
)

const (
	// restoreBatchBytes leaves room below maxTxBytes for the framing of many keys.
	restoreBatchBytes = 1 << 20
	// leastSkip is how far a restore moves the revision if the clock is of no help.
	leastSkip = 1_000_000_000
)

// Restore writes a dump below a prefix that is empty, or holds what an unfinished restore has left.
// No server opens the data before its last transaction, after which all earlier revisions count as compacted.
func Restore(ctx context.Context, engine Engine, prefix string, dump Dump) error {
	r := &restorer{DB: unopened(engine, prefix)}
	if err := r.refuseNested(ctx); err != nil {
		return err
	}
	if err := r.claim(ctx); err != nil {
		return err
	}
	var format []byte
	for entry, err := range dump.Entries {
		switch {
		case err != nil:
		case entry.Key == FormatKey:
			format = entry.Value
		case isPortable(entry.Key):
			err = r.add(ctx, entry)
		}
		if err != nil {
			return err
		}
	}
	if err := CheckFormat(format); err != nil {
		return err
	}
	// Objects share revisions here. None has the last, so no watch can resume between two of them.
	if err := r.flush(ctx); err != nil {
		return err
	}
	if err := r.compact(ctx); err != nil {
		return err
	}
	r.batch = []Write{r.put(offsetKey, strconv.AppendInt(nil, aheadOf(dump.Revision), 10)), r.put(headKey, nil), r.put(FormatKey, format)}
	return r.flush(ctx)
}

// aheadOf returns an offset. No server writes more than once in a microsecond,
// so the clock is also ahead of an earlier restore of the same data.
func aheadOf(revision int64) int64 { return max(revision+leastSkip, time.Now().UnixMicro()) }

type restorer struct {
	*DB
	// claimed is the revision of this restore's write of FormatKey, and written that of its last transaction.
	claimed, written int64

	batch      []Write
	batchBytes int
}

func (r *restorer) commit(ctx context.Context, precondition Precondition, writes ...Write) (committed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	r.written, committed, err = r.engine.Commit(ctx, []Precondition{precondition}, writes)
	return committed, err
}

// claim leaves the prefix empty but for a FormatKey that says that the restore is unfinished.
func (r *restorer) claim(ctx context.Context) error {
	all, claim := Below(r.prefix), r.put(FormatKey, []byte(unfinished))
	claimed, err := r.commit(ctx, Precondition{Span: all}, claim)
	r.claimed = r.written
	if err != nil || claimed {
		return err
	}
	format, err := r.Read(ctx).Get(FormatKey)
	if err == nil && format != nil && string(format.Value) == unfinished {
		before, after := Span{all.Key, claim.Key}, Span{claim.Key + "\x00", all.End}
		claimed, err = r.commit(ctx, Precondition{claim.Span, format.Revision},
			claim, Write{Span: before, Delete: true}, Write{Span: after, Delete: true})
	}
	switch {
	case err != nil:
		return err
	case !claimed:
		return fmt.Errorf("the etcd prefix %q holds data: restore into an empty etcd, or choose another --etcd-prefix", r.prefix)
	}
	r.claimed = r.written
	return r.compact(ctx) // or what has been deleted would count against the quota
}

func (r *restorer) add(ctx context.Context, entry *Entry) error {
	size := len(r.prefix) + len(entry.Key) + len(entry.Stored())
	if len(r.batch) == maxOps || r.batchBytes+size > restoreBatchBytes {
		if err := r.flush(ctx); err != nil {
			return err
		}
	}
	r.batch = append(r.batch, r.put(entry.Key, entry.Stored()))
	r.batchBytes += size
	return nil
}

func (r *restorer) flush(ctx context.Context) error {
	if len(r.batch) == 0 {
		return nil
	}
	// A backup of a full store must fit again, so this goes on past the limit of growth.
	if err := r.checkSpace(ctx, false); err != nil {
		return err
	}
	ours, err := r.commit(ctx, Precondition{r.at(FormatKey), r.claimed}, r.batch...)
	r.batch, r.batchBytes = nil, 0
	if err == nil && !ours {
		return errors.New("another restore has taken over the etcd prefix")
	}
	return err
}

func (r *restorer) compact(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	switch err := r.engine.Compact(ctx, r.written, false); {
	case errors.Is(err, ErrDenied):
		return errors.New("a restore compacts etcd, which takes its role root: run it again as a user who has that role")
	case errors.Is(err, ErrCompacted):
		return nil
	default:
		return err
	}
}
