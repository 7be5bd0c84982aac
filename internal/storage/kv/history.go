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

// changeOverhead is about what a change takes in memory beside its key.
const changeOverhead = 48

func lengthOf(value []byte) int32 { return int32(len(value)) } //nolint:gosec // etcd's values are far smaller.

func changeOf(event *Event) change {
	length := func(entry *Entry) int32 {
		if entry == nil {
			return absent
		}
		return lengthOf(entry.Value)
	}
	return change{event.Key, event.Revision, length(event.Old), length(event.New)}
}

func (c change) size() int64 { return int64(changeOverhead + len(c.key)) }

// history holds every change after floor, oldest first: in segments through the revision sealed, and
// in recent after it. The elements of neither slice ever change, so a copy of it needs no lock.
type history struct {
	segments []*segment
	recent   []change
	// The floor can be lowered as far as oldest, if the engine still has those revisions. See history_load.go.
	oldest, floor, sealed int64
	bytes, limit          int64
}

func newHistory(floor, oldest, limit int64) history {
	return history{oldest: oldest, floor: floor, sealed: floor, limit: limit}
}

func (h *history) add(c change) {
	if len(h.recent) >= segmentChanges && c.revision > h.recent[len(h.recent)-1].revision {
		h.seal()
	}
	h.recent = append(h.recent, c)
	h.bytes += c.size()
}

// seal makes a segment of the recent changes, which must be whole revisions.
func (h *history) seal() {
	if len(h.recent) == 0 {
		return
	}
	s := newSegment(h.recent)
	h.dropRecent(len(h.recent))
	h.segments, h.sealed, h.bytes = append(h.segments, s), s.last, h.bytes+s.bytes
	h.trim()
}

func (h *history) dropRecent(count int) {
	for _, c := range h.recent[:count] {
		h.bytes -= c.size()
	}
	h.recent = append([]change(nil), h.recent[count:]...)
}

// trim keeps the history inside its limit.
func (h *history) trim() {
	for h.bytes > h.limit && len(h.segments) > 0 {
		h.discardThrough(h.segments[0].last)
	}
}

// prepend takes over a sealed history that ends at the floor.
func (h *history) prepend(older history) {
	h.segments, h.bytes = slices.Concat(older.segments, h.segments), h.bytes+older.bytes
	h.oldest = max(h.oldest, older.oldest)
	h.floor = max(older.floor, h.oldest)
	h.trim()
}

// discardThrough is forgetThrough for changes that must not be loaded again.
func (h *history) discardThrough(revision int64) {
	h.oldest = max(h.oldest, revision)
	h.forgetThrough(revision)
}

func (h *history) forgetThrough(revision int64) {
	kept := h.segmentsAfter(revision)
	for _, s := range h.segments[:len(h.segments)-len(kept)] {
		h.bytes -= s.bytes
	}
	h.segments = slices.Clone(kept) // or the array would keep the others alive
	h.dropRecent(len(h.recent) - len(h.recentAfter(revision)))
	h.floor, h.sealed = max(h.floor, revision), max(h.sealed, revision)
}

func (h *history) segmentsAfter(revision int64) []*segment {
	return h.segments[sort.Search(len(h.segments), func(i int) bool { return h.segments[i].last > revision }):]
}

func (h *history) recentAfter(revision int64) []change {
	return h.recent[sort.Search(len(h.recent), func(i int) bool { return h.recent[i].revision > revision }):]
}

// has reports whether anything in the ranges has changed after a revision.
func (h *history) has(after int64, ranges []Range) bool {
	return slices.ContainsFunc(h.recentAfter(after), func(c change) bool { return c.within(ranges) }) ||
		slices.ContainsFunc(h.segmentsAfter(after), func(s *segment) bool { return len(s.find(after, ranges)) > 0 })
}

// findSealed returns the first changes in the ranges after one revision and up to another.
// They are complete through the revision that it returns.
func (h *history) findSealed(after, through int64, ranges []Range) ([]change, int64) {
	for _, s := range h.segmentsAfter(after) {
		if s.first > through {
			break
		}
		// A segment that was loaded again, after changes had been lost, can go on beyond that.
		found := slices.DeleteFunc(s.find(after, ranges), func(c change) bool { return c.revision > through })
		if len(found) > 0 {
			return found, min(s.last, through)
		}
	}
	return nil, through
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
