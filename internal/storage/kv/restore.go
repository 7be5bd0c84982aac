package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// restoreBatchBytes leaves room below maxTxBytes for the framing of many keys.
	restoreBatchBytes = 1 << 20
	// restoreAtOnce is how many batches are under way. They share etcd's writes to its log, and the wait for the disk.
	restoreAtOnce = 8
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
	format, err := r.fill(ctx, dump)
	if err != nil {
		return err
	}
	if err := CheckFormat(format); err != nil {
		return err
	}
	// Objects share revisions. None has the last, so no watch can resume between two of them.
	if err := r.compact(ctx); err != nil {
		return err
	}
	ahead := strconv.AppendInt(nil, aheadOf(dump.Revision), 10)
	return r.write(ctx, []Write{r.put(offsetKey, ahead), r.put(headKey, nil), r.put(FormatKey, format)})
}

// aheadOf returns an offset. No server writes more than once in a microsecond,
// so the clock is also ahead of an earlier restore of the same data.
func aheadOf(revision int64) int64 { return max(revision+leastSkip, time.Now().UnixMicro()) }

type restorer struct {
	*DB
	// claimed is the revision of this restore's write of FormatKey, and written that of its last transaction.
	claimed, written int64
	mu               sync.Mutex // protects written while batches are under way
}

func (r *restorer) commit(ctx context.Context, precondition Precondition, writes ...Write) (committed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	revision, committed, err := r.engine.Commit(ctx, []Precondition{precondition}, writes)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.written = max(r.written, revision)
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
		claimed, err = r.commit(ctx, Precondition{Span: claim.Span, Revision: format.Revision},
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

// fill writes all entries but that of FormatKey, whose value it returns.
func (r *restorer) fill(ctx context.Context, dump Dump) (format []byte, _ error) {
	writers, ctx := errgroup.WithContext(ctx)
	writers.SetLimit(restoreAtOnce)
	var batch []Write
	var bytes int
	flush := func() {
		full := batch
		writers.Go(func() error { return r.write(ctx, full) })
		batch, bytes = nil, 0
	}
	for entry, err := range dump.Entries {
		switch {
		case err != nil || ctx.Err() != nil:
			return nil, cmp.Or(writers.Wait(), err, ctx.Err())
		case entry.Key == FormatKey:
			format = entry.Value
		case isPortable(entry.Key):
			put := r.put(entry.Key, entry.Stored())
			size := len(put.Key) + len(put.Value)
			if len(batch) == maxOps || bytes+size > restoreBatchBytes {
				flush()
			}
			batch, bytes = append(batch, put), bytes+size
		}
	}
	flush()
	return format, writers.Wait()
}

func (r *restorer) write(ctx context.Context, batch []Write) error {
	if len(batch) == 0 {
		return nil
	}
	// A backup of a full store must fit again, so this goes on past the limit of growth.
	if err := r.checkSpace(ctx, false); err != nil {
		return err
	}
	ours, err := r.commit(ctx, Precondition{Span: r.at(FormatKey), Revision: r.claimed}, batch...)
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
