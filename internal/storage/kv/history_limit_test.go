package kv

import (
	"strconv"
	"testing"
)

func TestAFullHistoryGivesUpItsOldestChanges(t *testing.T) {
	const limit, last = 1 << 20, 200_000
	h := newHistory(0, 0, limit)
	for revision := range int64(last) {
		h.add(change{Indexes.Key(Hash(strconv.FormatInt(revision, 10))), revision + 1, absent, 1})
	}
	if h.bytes > 2*limit || h.floor == 0 || h.oldest != h.floor {
		t.Fatalf("the history has %d bytes after revision %d, and may be loaded from %d", h.bytes, h.floor, h.oldest)
	}
	kept := len(h.recent)
	for _, s := range h.segments {
		kept += len(s.find(h.floor, []Range{Indexes}))
	}
	if int64(kept) != last-h.floor {
		t.Errorf("it has %d changes after revision %d", kept, h.floor)
	}
}
