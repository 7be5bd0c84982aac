package kv

import (
	"context"
	"fmt"
	"slices"
	"sort"
)

// change is an Event without its values, which etcd has for as long as the history has the change.
type change struct {
	key      Key
	revision int64
	// The values' lengths are absent for the old one of a create, and the new one of a delete.
	oldBytes, newBytes int32
}

const absent = -1

func changeOf(event *Event) change {
	length := func(entry *Entry) int32 {
		if entry == nil {
			return absent
		}
		return int32(len(entry.Value)) //nolint:gosec // etcd's values are far smaller.
	}
	return change{event.Key, event.Revision, length(event.Old), length(event.New)}
}

func (c change) size() int64 {
	const overhead = 48
	return int64(overhead + len(c.key))
}

// history holds every change after floor, oldest first. Its elements never change, so a slice of them needs no lock.
type history struct {
	changes      []change
	floor        int64
	bytes, limit int64
}

func (h *history) add(event *Event) {
	h.changes = append(h.changes, changeOf(event))
	h.bytes += h.changes[len(h.changes)-1].size()
}

// trim keeps the history inside its limit.
func (h *history) trim() {
	excess := h.bytes - h.limit
	for _, c := range h.changes {
		if excess <= 0 {
			return
		}
		excess -= c.size()
		if excess <= 0 {
			h.forgetThrough(c.revision)
		}
	}
}

func (h *history) forgetThrough(revision int64) {
	kept := h.after(revision)
	for _, c := range h.changes[:len(h.changes)-len(kept)] {
		h.bytes -= c.size()
	}
	// The array keeps what is forgotten alive, until append or this replaces it.
	if len(kept) <= len(h.changes)/2 {
		kept = append([]change(nil), kept...)
	}
	h.changes, h.floor = kept, max(h.floor, revision)
}

func (h *history) after(revision int64) []change {
	return h.changes[sort.Search(len(h.changes), func(i int) bool { return h.changes[i].revision > revision }):]
}

func (c change) within(ranges []Range) bool {
	return slices.ContainsFunc(ranges, func(r Range) bool { return r.Contains(c.key) })
}

// replayBytes is about the most that one batch of a replay holds.
const replayBytes = 256 << 10

// replay reads back the first events in the ranges, in whole revisions, and returns the changes that it has not got to.
func (db *DB) replay(ctx context.Context, changes []change, ranges []Range) (events []*Event, rest []change, err error) {
	var queries []Query
	var places []**Entry
	bytes := 0
	read := func(key Key, revision int64, length int32, place **Entry) {
		if length != absent {
			queries, places = append(queries, db.query(key, PageOptions{Revision: revision})), append(places, place)
			bytes += int(length)
		}
	}
	for i, c := range changes {
		if (bytes > replayBytes || len(queries) > maxOps/2) && c.revision > changes[i-1].revision {
			rest = changes[i:]
			break
		}
		if c.within(ranges) {
			event := &Event{Key: c.key, Revision: c.revision}
			read(c.key, c.revision-1, c.oldBytes, &event.Old)
			read(c.key, c.revision, c.newBytes, &event.New)
			events = append(events, event)
		}
	}
	pages, err := db.Read(ctx).readAll(queries)
	if err != nil {
		return nil, nil, err
	}
	for i, page := range pages {
		if len(page.Entries) != 1 {
			return nil, nil, fmt.Errorf("etcd lacks a value of its history: %w", ErrCompacted)
		}
		*places[i] = &page.Entries[0]
	}
	return events, rest, nil
}
