package limits

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// This file reads the store to give a usage counter its first value.

// get returns a counter that is as of the watch broadcaster's revision or later. Its fields need the lock.
func (t *counters) get(ctx context.Context, s scope) (*counter, error) {
	t.mu.Lock()
	found := t.find(s)
	first := found == nil
	if first {
		found = &counter{scope: s, pending: &measurement{done: make(chan struct{}), err: errMeasurePanicked}}
	}
	t.keep(found)
	pending := found.pending
	t.mu.Unlock()
	if pending == nil {
		return found, nil
	}
	if first {
		// Others may be waiting for it, and a large tenant may take longer than its client will wait.
		t.fill(t.db.Read(context.WithoutCancel(ctx)), s, found)
	}
	select {
	case <-pending.done:
		return found, pending.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (t *counters) usage(ctx context.Context, s scope) (usage, error) {
	found, err := t.get(ctx, s)
	if err != nil {
		return usage{}, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return found.used, nil
}

var errMeasurePanicked = errors.New("measuring the tenant panicked")

func (t *counters) fill(r *kv.Reader, s scope, into *counter) {
	var (
		pending  = into.pending
		used     usage
		revision int64
	)
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		defer close(pending.done)
		into.settle(used, revision)
		if pending.err != nil && t.find(s) == into {
			t.drop(s)
		}
	}()
	ids, revision, err := t.workspacesOf(r, s, into)
	for i := 0; err == nil && i < len(ids); i++ {
		var prefixes []kv.Prefix
		prefixes, err = t.prefixes(r, ids[i])
		if err == nil {
			var one usage
			one, err = measure(r, prefixes, revision)
			used.add(one, 1)
		}
	}
	pending.err = err
}

// workspacesOf returns those of a scope, with a revision after which the counter hears of all their changes.
func (t *counters) workspacesOf(r *kv.Reader, s scope, into *counter) (ids []logicalcluster.ID, revision int64, _ error) {
	if s.tenant {
		for entry, err := range r.Scan(directory.Members.In(string(s.id))) {
			if err != nil {
				return nil, 0, err
			}
			ids = append(ids, logicalcluster.ID(directory.Members.Split(entry.Key)[1]))
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.find(s) != into {
		return append(ids, s.id), t.db.Revision(), nil // it has been dropped, and serves only those who wait for it
	}
	for _, id := range ids {
		t.addMember(into, id)
	}
	// The broadcaster may be between two events of the revision that follows its own, and the last that it has told of is whole in etcd.
	return append(slices.Collect(maps.Keys(into.members)), s.id), max(t.db.Revision(), t.touchedAt), nil
}

// measure adds up the counted keys below the prefixes, as of a revision.
func measure(r *kv.Reader, prefixes []kv.Prefix, revision int64) (total usage, _ error) {
	occupied, err := r.Occupied(prefixes, revision)
	if err != nil {
		return total, err
	}
	for _, prefix := range occupied {
		for options := (kv.PageOptions{Limit: 5000, Revision: revision}); ; {
			page, err := r.Page(prefix, options)
			if err != nil {
				return total, err
			}
			for i := range page.Entries {
				resource, _ := placeOf(page.Entries[i].Key)
				total.add(weighEntry(resource, &page.Entries[i]), 1)
			}
			options.From = page.Next()
			if options.From == "" {
				break
			}
		}
	}
	return total, nil
}
