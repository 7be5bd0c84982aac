package move

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-dev/coppice/internal/kinds/tenancy/transfer"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	// fewChanges are those that are sent in a moment, while the workspace is frozen.
	fewChanges = 256
	// mostRounds is how often the changes are sent before the workspace is frozen, however many remain.
	mostRounds = 10
	// longestFreeze ends an attempt whose destination has stalled. Requests wait a little longer than that.
	longestFreeze = 3 * time.Second
)

// attempt is one copy, from its beginning to the commit point.
type attempt struct {
	*departure
	seal    transfer.Seal
	changes changes
	// progress keeps the history that the copy reads from being compacted.
	progress func()
	entries  atomic.Int64
}

func (d *departure) copyAndCommit() error {
	ctx, db := d.job.Context(), d.job.DB()
	lc, err := d.movable(d.job.Reader, d.id)
	if err != nil {
		return err
	}
	a := &attempt{departure: d, seal: leftBehind(d.id, lc)}
	a.seal.Purpose, a.seal.From, a.seal.Attempt = transfer.Arriving, d.deps.Peers.Self.Name, rand.Text()
	a.changes = changes{id: d.id, except: d.deps.Clusters.Key(d.id), keys: map[kv.Key]int64{}}
	begun, err := beginMethod.Call(ctx, d.deps.Peers, d.record.To, beginning{a.seal, db.Revision()})
	if err = cmp.Or(err, begun.err()); err != nil {
		return err
	}
	stop, err := db.OnChange(db.Revision(), append(d.deps.Transfers.KeysOf(d.id), kv.Objects), a.changes.note)
	if err != nil {
		return err
	}
	defer stop()
	var release func()
	a.progress, release = db.Hold(ctx)
	defer release()
	d.copied.Store(d.id, &a.entries)
	defer d.copied.Delete(d.id)

	d.log("begun")
	if err := a.copyAll(ctx); err != nil {
		return err
	}
	d.log("copied")
	for round, sent := 0, fewChanges+1; round < mostRounds && sent > fewChanges; round++ {
		if _, sent, err = a.catchUp(ctx); err != nil {
			return err
		}
	}
	if err := d.freeze(); err != nil {
		return err
	}
	d.log("frozen")
	ctx, cancel := context.WithTimeout(ctx, longestFreeze)
	defer cancel()
	objects, err := a.finish(ctx)
	if err != nil {
		return err
	}
	return d.commit(handover{Seal: a.seal, Since: begun.Since, Objects: objects}, a.entries.Load())
}

// copyAll sends the workspace as it is now, and then holds the hash of what the destination has stored against that of what was read.
func (a *attempt) copyAll(ctx context.Context) error {
	view, err := a.deps.Transfers.View(a.job.Reader, a.id, 0)
	if err != nil {
		return err
	}
	var sent transfer.Digest
	group, sending := errgroup.WithContext(ctx)
	group.SetLimit(2) // one page is on its way while the other is stored
	err = transfer.InPages(func(page []*kv.Entry) error {
		items, err := a.deps.Transfers.ItemsOf(ctx, page)
		if err := cmp.Or(err, a.requireWanted(), context.Cause(sending)); err != nil {
			return err
		}
		for _, item := range items {
			sent.Add(item)
		}
		group.Go(func() error {
			_, err := a.send(sending, delivery{Items: items})
			return err
		})
		return nil
	}, view.Content())
	if err := cmp.Or(group.Wait(), err); err != nil {
		return err
	}
	stored, err := digestMethod.Call(ctx, a.deps.Peers, a.record.To, a.seal)
	if err == nil && stored != sent {
		return mismatch(sent.Objects, stored.Objects)
	}
	return err
}

func mismatch(sent, stored int64) error {
	return refusef("the copy differs from the workspace: %d objects were sent, and the %d that are stored are not the same", sent, stored)
}

func (a *attempt) requireWanted() error {
	found, err := readRecord(a.job.Reader, a.id)
	if err == nil && (found == nil || found.Aborted) {
		return refusal(abortedTrouble)
	}
	return err
}

func (a *attempt) send(ctx context.Context, d delivery) (receipt, error) {
	d.Seal = a.seal
	got, err := writeMethod.Call(ctx, a.deps.Peers, a.record.To, d)
	if err := cmp.Or(err, got.err()); err != nil {
		return got, err
	}
	a.entries.Add(int64(len(d.Items)))
	a.progress()
	var sent transfer.Digest
	for i := 0; d.ReadBack && i < len(d.Items); i++ {
		sent.Add(d.Items[i])
	}
	if sent != got.Digest {
		return got, mismatch(sent.Objects, got.Digest.Objects)
	}
	return got, nil
}

func (a *attempt) sendChecked(ctx context.Context, entries ...kv.Entries) error {
	return transfer.InPages(func(page []*kv.Entry) error {
		items, err := a.deps.Transfers.ItemsOf(ctx, page)
		if err == nil {
			_, err = a.send(ctx, delivery{Items: items, ReadBack: true})
		}
		return err
	}, entries...)
}

// catchUp makes the copy equal to the view that it returns.
func (a *attempt) catchUp(ctx context.Context) (view *transfer.View, sent int, err error) {
	if view, err = a.deps.Transfers.View(a.job.WithContext(ctx), a.id, 0); err != nil {
		return nil, 0, err
	}
	if err := cmp.Or(a.job.DB().Sync(ctx), a.requireWanted()); err != nil {
		return nil, 0, err
	}
	keys, err := a.changes.take(view.Revision)
	if err != nil {
		return nil, 0, err
	}
	present := map[kv.Key]bool{}
	err = a.sendChecked(ctx, func(yield func(*kv.Entry, error) bool) {
		for entry, err := range view.Keys(keys) {
			if err == nil {
				present[entry.Key] = true
			}
			if !yield(entry, err) {
				return
			}
		}
	})
	var gone []transfer.Item
	for _, key := range keys {
		if !present[key] {
			gone = append(gone, transfer.Item{Key: key, Deleted: true})
		}
	}
	for part := range slices.Chunk(gone, 4096) {
		if err == nil {
			_, err = a.send(ctx, delivery{Items: part, ReadBack: true})
		}
	}
	return view, len(keys), err
}

// finish sends the rest of a frozen workspace, and returns the number of objects, on which both shards then agree.
func (a *attempt) finish(ctx context.Context) (int64, error) {
	view, _, err := a.catchUp(ctx)
	if err != nil {
		return 0, err
	}
	attachments, errAttachments := view.Attachments()
	issuers, errIssuers := a.deps.Accounts.Bequeath(a.job.Reader, a.id)
	objects, errCount := view.Count()
	if err := errors.Join(errAttachments, errIssuers, errCount); err != nil {
		return 0, err
	}
	if err := a.sendChecked(ctx, attachments); err != nil {
		return 0, err
	}
	got, err := a.send(ctx, delivery{Items: []transfer.Item{{Key: issuers.Key, Value: issuers.Value}}, Last: true})
	if err == nil && got.Objects != objects {
		err = mismatch(objects, got.Objects)
	}
	return objects, err
}
