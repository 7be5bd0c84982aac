package kv

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
)

// packedEngine keeps the initial content of a workspace, which is eleven small keys, in one key of the engine below it: a pack.
// Each key of etcd costs memory, and most of these are never touched. Nothing above this type can tell: it reads, watches
// and sets preconditions on the eleven keys, each with a revision of its own. A key leaves its pack with its first change.
//
// This file writes and watches, and pack_read.go reads.
type packedEngine struct {
	Engine
	prefix string
}

func (e packedEngine) relative(key string) (Key, bool) {
	rest, ours := strings.CutPrefix(key, e.prefix)
	return Key(rest), ours
}

// place reports whether a span is one key that a pack can hold.
func (e packedEngine) place(span Span) (packPlace, bool) {
	if key, ours := e.relative(span.Key); ours && span.End == "" {
		return placeOf(key)
	}
	return packPlace{}, false
}

func (e packedEngine) packSpan(cluster string) Span {
	return Span{Key: e.prefix + string(packKey(cluster))}
}

func (e packedEngine) parse(record Record) *pack {
	entry := ParseEntry(Key(record.Key[len(e.prefix):]), record.Value)
	entry.Revision, entry.Created = record.Revision, record.Created
	return parsePack(&entry)
}

func (e packedEngine) record(key Key, one *packed) Record {
	return Record{Key: []byte(e.prefix + string(key)), Value: one.stored(key), Revision: one.revision, Created: one.revision}
}

// Commit turns what concerns packed keys into a precondition on their pack, and a write of it.
func (e packedEngine) Commit(ctx context.Context, preconditions []Precondition, writes []Write) (int64, bool, error) {
	c := packedCommit{packedEngine: e, preconditions: make([]Precondition, 0, len(preconditions)+1), writes: make([]Write, 0, len(writes))}
	for _, precondition := range preconditions {
		if holds, err := c.require(ctx, precondition); err != nil || !holds {
			return c.revision, false, err
		}
	}
	for _, write := range writes {
		if err := c.write(ctx, write); err != nil {
			return 0, false, err
		}
	}
	for _, p := range c.changed {
		write := Write{Span: e.packSpan(p.cluster), Value: seal(packKey(p.cluster), p.encode())}
		write.Delete = len(write.Value) == 0
		c.writes = append(c.writes, write)
	}
	return e.Engine.Commit(ctx, c.preconditions, c.writes)
}

// packedCommit is a transaction as the engine below gets it.
type packedCommit struct {
	packedEngine
	preconditions []Precondition
	writes        []Write
	// read are the packs that are among the preconditions, and revision is the engine's at the last read.
	read, changed []*pack
	revision      int64
}

func (c *packedCommit) pack(ctx context.Context, cluster string) (*pack, error) {
	if i := slices.IndexFunc(c.read, func(p *pack) bool { return p.cluster == cluster }); i >= 0 {
		return c.read[i], nil
	}
	found, err := c.Engine.Range(ctx, Query{Span: c.packSpan(cluster)})
	if err != nil {
		return nil, err
	}
	p := &pack{cluster: cluster}
	if len(found.Records) > 0 {
		p = c.parse(found.Records[0])
	}
	c.read, c.revision = append(c.read, p), found.Revision
	c.preconditions = append(c.preconditions, Precondition{Span: c.packSpan(cluster), Revision: p.revision})
	return p, c.dropStored(ctx, p)
}

// dropStored takes out of a damaged pack the keys that had left it.
func (c *packedCommit) dropStored(ctx context.Context, p *pack) error {
	for i := 0; p.damaged && i < len(families); i++ {
		for key := range p.entries(&families[i], allKeys) {
			found, err := c.Engine.Range(ctx, Query{Span: Span{Key: c.prefix + string(key)}, KeysOnly: true})
			if err != nil {
				return err
			}
			if place, _ := placeOf(key); len(found.Records) > 0 {
				p.slots[place.slot] = nil
			}
		}
	}
	return nil
}

// require reports false if a pack shows already that the precondition fails.
func (c *packedCommit) require(ctx context.Context, precondition Precondition) (bool, error) {
	if place, ok := c.place(precondition.Span); ok {
		p, err := c.pack(ctx, place.cluster)
		if err != nil {
			return false, err
		}
		if one := p.slots[place.slot]; one != nil && one.variant == place.variant {
			return one.revision == precondition.Revision, nil
		}
	}
	c.preconditions = append(c.preconditions, precondition)
	if precondition.End == "" {
		return true, nil
	}
	return c.requireNone(ctx, c.keysOf(precondition.Span))
}

// requireNone reports whether no pack has a key in the range, and requires that to stay so.
func (c *packedCommit) requireNone(ctx context.Context, within keyRange) (bool, error) {
	for i := range families {
		switch cluster, reach := families[i].reach(within); reach {
		case noPack:
		case onePack:
			p, err := c.pack(ctx, cluster)
			if err != nil {
				return false, err
			}
			for range p.entries(&families[i], within) {
				return false, nil
			}
		case manyPacks:
			now, err := c.Engine.Range(ctx, Query{Span: c.packSpan("")})
			if err != nil {
				return false, err
			}
			c.revision = now.Revision
			for _, err := range c.scan(ctx, &families[i], within, cluster, now.Revision) {
				return false, err
			}
			c.preconditions = append(c.preconditions, Precondition{Below(c.prefix + string(Packs)), now.Revision, true})
		}
	}
	return true, nil
}

func (c *packedCommit) write(ctx context.Context, write Write) error {
	place, ok := c.place(write.Span)
	if !ok {
		c.writes = append(c.writes, write)
		return nil
	}
	p, err := c.pack(ctx, place.cluster)
	if err != nil {
		return err
	}
	before := p.slots[place.slot]
	switch inPack := before != nil && before.variant == place.variant; {
	case write.packed && before == nil:
		p.slots[place.slot] = &packed{variant: place.variant, value: write.Value}
	case write.Delete && inPack:
		p.slots[place.slot] = nil
	default:
		if write.packed {
			write.Value = seal(Key(write.Key[len(c.prefix):]), write.Value)
		}
		c.writes = append(c.writes, write)
		if inPack {
			p.slots[place.slot] = nil
		}
	}
	if p.slots[place.slot] != before && !slices.Contains(c.changed, p) {
		c.changed = append(c.changed, p)
	}
	return nil
}

// Watch reports the changes of packed keys in place of those of their packs.
func (e packedEngine) Watch(ctx context.Context, prefix string, from int64, apply func([]Change)) error {
	packs := []byte(e.prefix + string(Packs))
	isPack := func(change Change) bool { return bytes.HasPrefix(change.Key, packs) }
	return e.Engine.Watch(ctx, prefix, from, func(changes []Change) {
		if !slices.ContainsFunc(changes, isPack) {
			apply(changes)
			return
		}
		unpacked := slices.DeleteFunc(slices.Clone(changes), isPack)
		for _, change := range changes {
			if isPack(change) {
				unpacked = e.unpackChange(unpacked, change)
			}
		}
		slices.SortStableFunc(unpacked, func(a, b Change) int { return cmp.Compare(a.Revision, b.Revision) })
		apply(unpacked)
	})
}

// unpackChange adds to changes what the change of a pack means. A key that has only moved out of it has been modified.
func (e packedEngine) unpackChange(changes []Change, ofPack Change) []Change {
	before, after := &pack{}, &pack{}
	if ofPack.Previous != nil {
		before = e.parse(*ofPack.Previous)
	}
	if !ofPack.Deleted {
		after = e.parse(ofPack.Record)
	}
	for slot, one := range before.slots {
		if one != nil && after.slots[slot] != nil {
			before.slots[slot], after.slots[slot] = nil, nil
		}
	}
	for i := range families {
		for key, one := range after.entries(&families[i], allKeys) {
			changes = append(changes, Change{Record: e.record(key, one)})
		}
		for key, one := range before.entries(&families[i], allKeys) {
			previous := e.record(key, one)
			moved := slices.IndexFunc(changes, func(c Change) bool {
				return c.Revision == ofPack.Revision && bytes.Equal(c.Key, previous.Key)
			})
			if moved < 0 {
				moved, changes = len(changes), append(changes, Change{
					Record: Record{Key: previous.Key, Revision: ofPack.Revision}, Deleted: true,
				})
			}
			changes[moved].Previous = &previous
		}
	}
	return changes
}
