package kv

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"
	"sort"
	"strings"
)

const (
	// segmentChanges is about how many changes a segment has. The broadcaster stops for a millisecond to sort them.
	segmentChanges = 4096
	// blockChanges is how many of them are decoded to find one.
	blockChanges = 64
)

// segment holds the changes of some whole revisions in little room, and never changes.
// They are sorted by key, so a watch on one workspace finds its own without reading the others.
type segment struct {
	first, last int64 // revisions
	blocks      []block
	bytes       int64
}

// block is a run of a segment's changes. Each has only the part of its key that differs from the one before it.
type block struct {
	start   Key
	encoded []byte
}

// newSegment takes at least one change, oldest first.
func newSegment(changes []change) *segment {
	s := &segment{first: changes[0].revision, last: changes[len(changes)-1].revision}
	places := make([]int, len(changes))
	for i := range places {
		places[i] = i
	}
	slices.SortFunc(places, func(x, y int) int { return cmp.Compare(changes[x].key, changes[y].key) })
	var encoded []byte
	for run := range slices.Chunk(places, blockChanges) {
		start := changes[run[0]].key
		previous := start
		encoded = encoded[:0]
		for _, place := range run {
			c, shared := changes[place], 0
			for shared < min(len(c.key), len(previous)) && c.key[shared] == previous[shared] {
				shared++
			}
			numbers := [...]int64{
				int64(shared), int64(len(c.key) - shared), int64(place), c.revision - s.first, int64(c.oldBytes), int64(c.newBytes),
			}
			for _, number := range numbers {
				encoded = binary.AppendVarint(encoded, number)
			}
			encoded, previous = append(encoded, c.key[shared:]...), c.key
		}
		s.blocks = append(s.blocks, block{start, slices.Clone(encoded)})
		s.bytes += int64(changeOverhead + len(start) + len(encoded))
	}
	return s
}

// find returns the changes in the ranges after a revision, in the order in which they happened.
func (s *segment) find(after int64, ranges []Range) []change {
	found := map[int64]change{} // by their places, since ranges may overlap
	for _, r := range ranges {
		span := r.span()
		// The keys of a range can begin in the last block that starts before it.
		from := sort.Search(len(s.blocks), func(i int) bool { return string(s.blocks[i].start) >= span })
		to := from
		for to < len(s.blocks) && strings.HasPrefix(string(s.blocks[to].start), span) {
			to++
		}
		for _, b := range s.blocks[max(from-1, 0):to] {
			b.decode(s.first, span, func(place int64, c change) {
				if c.revision > after && r.Contains(c.key) {
					found[place] = c
				}
			})
		}
	}
	changes := make([]change, 0, len(found))
	for _, place := range slices.Sorted(maps.Keys(found)) {
		changes = append(changes, found[place])
	}
	return changes
}

// decode visits the changes whose keys start with a prefix. The revisions are counted from the segment's first.
func (b block) decode(first int64, prefix string, visit func(place int64, c change)) {
	key, rest := []byte(b.start), b.encoded
	next := func() int64 {
		number, length := binary.Varint(rest)
		rest = rest[length:]
		return number
	}
	for len(rest) > 0 {
		shared, own, place, revision, oldBytes, newBytes := next(), next(), next(), next(), next(), next()
		key, rest = append(key[:shared], rest[:own]...), rest[own:]
		if len(key) >= len(prefix) && string(key[:len(prefix)]) == prefix {
			visit(place, change{Key(key), first + revision, int32(oldBytes), int32(newBytes)}) //nolint:gosec // They were int32.
		}
	}
}
