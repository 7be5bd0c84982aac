package kv

import (
	"bytes"
	"encoding/binary"
	"iter"
	"math"
	"strings"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// pack is the value of a key below Packs: the keys of one workspace that are kept together.
type pack struct {
	cluster string
	// revision is that of the pack's last write, and created that of its first. Both are zero if it is not stored.
	revision, created int64
	slots             [slotCount]*packed
	damaged           bool
}

// packed is one key of a pack. It has never been changed, or it would have a key of its own.
type packed struct {
	variant
	value []byte
	// revision is zero until it has been committed.
	revision int64
}

// stored returns the value as if it had a key of its own. That is a copy, which lets go of the rest of the pack.
func (p *packed) stored(key Key) []byte {
	if len(p.value) == 0 || bytes.Equal(p.value, damagedValue) {
		return bytes.Clone(p.value)
	}
	return withChecksum(key, p.value)
}

// damagedValue stands for what a damaged pack has lost. No object begins like this.
var damagedValue = []byte{firstMarker, secondMarker}

// withLastWrite is the age of a key that the pack's last write has added.
const withLastWrite = math.MaxInt32

// encode gives each key its slot, its age, its variant and its value. The age is how many revisions after the pack it came.
func (p *pack) encode() (value []byte) {
	size := 0
	for _, one := range p.slots {
		if one != nil {
			size += len(one.value) + 32
		}
	}
	value = make([]byte, 0, size)
	for slot, one := range p.slots {
		if one == nil {
			continue
		}
		age := int64(withLastWrite)
		if one.revision != 0 {
			age = one.revision - p.created
		}
		value = binary.AppendUvarint(append(value, byte(slot)), uint64(age))
		value = append(binary.AppendUvarint(value, uint64(len(one.identity))), one.identity...)
		value = append(binary.AppendUvarint(value, uint64(len(one.suffix))), one.suffix...)
		value = append(binary.AppendUvarint(value, uint64(len(one.value))), one.value...)
	}
	return value
}

// parsePack takes an entry below Packs. Each object that a damaged one could have held counts as damaged.
func parsePack(entry *Entry) *pack {
	cluster, _, _ := strings.Cut(string(entry.Key[len(Packs):]), "/")
	p := &pack{cluster: cluster, revision: entry.Revision, created: entry.Created}
	if entry.HasChecksum() && entry.Err() == nil && p.decode(entry.Value) {
		return p
	}
	p.slots, p.damaged = [slotCount]*packed{}, true
	for _, family := range families {
		for _, name := range family.names {
			one := &packed{value: damagedValue, revision: p.revision}
			if name.hasSuffix {
				whole := logicalcluster.ID(cluster).DefaultBindingName(logicalcluster.Path(logicalcluster.Root), name.text)
				one.suffix = whole[len(name.text):]
			}
			if !family.hasIdentity {
				p.slots[name.slot] = one
			}
		}
	}
	return p
}

func (p *pack) decode(rest []byte) (ok bool) {
	ok = true
	number := func(most int) int {
		n, length := binary.Uvarint(rest)
		if length <= 0 || n > uint64(most) { //nolint:gosec // No bound is negative.
			rest, ok = nil, false
			return 0
		}
		rest = rest[length:]
		return int(n)
	}
	field := func() (content []byte) {
		if length := number(len(rest)); length <= len(rest) {
			content, rest = rest[:length], rest[length:]
			return content
		}
		rest, ok = nil, false
		return nil
	}
	for len(rest) > 0 {
		slot, age := number(slotCount-1), number(math.MaxInt64/2)
		// The bound also holds after a restore, which gives the pack one new revision.
		revision := min(p.created+int64(age), p.revision)
		p.slots[slot] = &packed{variant: variant{string(field()), string(field())}, value: field(), revision: revision}
	}
	return ok
}

// entries yields the pack's keys of a family that lie in a range, in order.
func (p *pack) entries(of *family, within keyRange) iter.Seq2[Key, *packed] {
	return func(yield func(Key, *packed) bool) {
		for _, name := range of.names {
			one := p.slots[name.slot]
			if one == nil {
				continue
			}
			if key := of.key(p.cluster, name, one.variant); within.contains(key) && !yield(key, one) {
				return
			}
		}
	}
}

var allKeys = keyRange{"", "\xff"}

// Unpack returns the entries that one stands for: those in it if it is a pack, and otherwise itself.
func Unpack(entry *Entry) (entries []*Entry) {
	if !Packs.Contains(entry.Key) {
		return []*Entry{entry}
	}
	p := parsePack(entry)
	for i := range families {
		for key, one := range p.entries(&families[i], allKeys) {
			entries = append(entries, new(ParseEntry(key, one.stored(key))))
		}
	}
	return entries
}
