package kv

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"slices"
)

// Range adds the packed keys to those that the engine below has.
func (e packedEngine) Range(ctx context.Context, query Query) (Result, error) {
	for {
		result, err := e.Engine.Range(ctx, query)
		if err != nil {
			return result, err
		}
		results := []Result{result}
		if err := e.addPacked(ctx, []Query{query}, results); !errors.Is(err, ErrCompacted) || query.Revision > 0 {
			return results[0], err
		}
		// The present has been compacted away meanwhile.
	}
}

// Ranges is like Range.
func (e packedEngine) Ranges(ctx context.Context, queries []Query) ([]Result, error) {
	for {
		results, err := e.Engine.Ranges(ctx, queries)
		if err != nil {
			return nil, err
		}
		// If it is a revision of the past that has been compacted, the next round fails above.
		if err := e.addPacked(ctx, queries[:len(results)], results); !errors.Is(err, ErrCompacted) {
			return results, err
		}
	}
}

// keysOf returns an empty range for a span outside the store.
func (e packedEngine) keysOf(span Span) keyRange {
	from, ours := e.relative(span.Key)
	end, endsInside := e.relative(span.End)
	switch {
	case !ours:
		return keyRange{}
	case span.End == "":
		return keyRange{from, from + "\x00"}
	case !endsInside:
		return keyRange{from, allKeys.end}
	}
	return keyRange{from, end}
}

// unread returns where packed keys may be missing from a result.
func (e packedEngine) unread(query Query, result *Result) keyRange {
	if query.End == "" {
		if _, packable := e.place(query.Span); !packable || len(result.Records) > 0 {
			return keyRange{}
		}
	}
	within := e.keysOf(query.Span)
	if result.More && len(result.Records) > 0 {
		within.end = Key(result.Records[len(result.Records)-1].Key[len(e.prefix):])
	}
	return within
}

// packAt names a pack at a revision.
type packAt struct {
	cluster  string
	revision int64
}

func revisionOf(query Query, result *Result) int64 {
	if query.Revision > 0 {
		return query.Revision
	}
	return result.Revision
}

// addPacked reads the single packs that the queries need in one call, and scans for those that span workspaces.
func (e packedEngine) addPacked(ctx context.Context, queries []Query, results []Result) error {
	var concerned []int
	var wanted []packAt
	for i, query := range queries {
		within := e.unread(query, &results[i])
		for f := 0; within.end != "" && f < len(families); f++ {
			cluster, reach := families[f].reach(within)
			if at := (packAt{cluster, revisionOf(query, &results[i])}); reach == onePack && !slices.Contains(wanted, at) {
				wanted = append(wanted, at)
			}
			if reach != noPack && !slices.Contains(concerned, i) {
				concerned = append(concerned, i)
			}
		}
	}
	if len(concerned) == 0 {
		return nil
	}
	packs, err := e.readPacks(ctx, wanted)
	for _, i := range concerned {
		if err == nil {
			records := e.packedIn(ctx, e.unread(queries[i], &results[i]), revisionOf(queries[i], &results[i]), packs)
			err = merge(queries[i], &results[i], records)
		}
	}
	return err
}

func (e packedEngine) readPacks(ctx context.Context, wanted []packAt) (map[packAt]*pack, error) {
	if len(wanted) == 0 {
		return nil, nil
	}
	queries := make([]Query, len(wanted))
	for i, at := range wanted {
		queries[i] = Query{Span: e.packSpan(at.cluster), Revision: at.revision}
	}
	results, err := e.Engine.Ranges(ctx, queries)
	packs := make(map[packAt]*pack, len(results))
	for i, result := range results {
		if len(result.Records) > 0 {
			packs[wanted[i]] = e.parse(result.Records[0])
		}
	}
	return packs, err
}

// packedIn yields the packed keys in a range, in order. packs has those that it needs of single workspaces.
func (e packedEngine) packedIn(ctx context.Context, within keyRange, revision int64, packs map[packAt]*pack) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for i := range families {
			switch cluster, reach := families[i].reach(within); {
			case reach == manyPacks:
				for record, err := range e.scan(ctx, &families[i], within, cluster, revision) {
					if !yield(record, err) || err != nil {
						return
					}
				}
			case reach == onePack && packs[packAt{cluster, revision}] != nil:
				for key, one := range packs[packAt{cluster, revision}].entries(&families[i], within) {
					if !yield(e.record(key, one), nil) {
						return
					}
				}
			}
		}
	}
}

// scan yields a family's keys in a range from the packs of all workspaces, beginning with one. After an error it stops.
func (e packedEngine) scan(ctx context.Context, of *family, within keyRange, first string, revision int64) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		query := Query{Span: Below(e.prefix + string(Packs)), Revision: revision, Limit: 2}
		query.Key += first
		for {
			page, err := e.Engine.Range(ctx, query)
			if err != nil {
				yield(Record{}, err)
				return
			}
			for _, record := range page.Records {
				p := e.parse(record)
				for key, one := range p.entries(of, keyRange{within.from, allKeys.end}) {
					if key >= within.end || !yield(e.record(key, one), nil) {
						return
					}
				}
			}
			if !page.More {
				return
			}
			query.Key, query.Limit = string(page.Records[len(page.Records)-1].Key)+"\x00", min(8*query.Limit, scanPage)
		}
	}
}

// merge adds records to a result, as far as the query's limit and the size of a page allow.
func merge(query Query, result *Result, records iter.Seq2[Record, error]) error {
	stored, size := result.Records, int64(0)
	var merged []Record
	full := func() bool { return query.Limit > 0 && (int64(len(merged)) >= query.Limit || size >= PageBytes) }
	take := func(record Record) {
		if query.KeysOnly {
			record.Value = nil
		}
		merged, size = append(merged, record), size+record.Size()
	}
	for record, err := range records {
		if err != nil {
			return err
		}
		if query.CountOnly {
			result.Count++
			continue
		}
		for len(stored) > 0 && bytes.Compare(stored[0].Key, record.Key) < 0 && !full() {
			take(stored[0])
			stored = stored[1:]
		}
		if full() {
			result.Records, result.More = merged, true
			return nil
		}
		// Only a damaged pack claims a key that has left it.
		if len(stored) == 0 || !bytes.Equal(stored[0].Key, record.Key) {
			take(record)
		}
	}
	if merged == nil {
		return nil
	}
	for ; len(stored) > 0 && !full(); stored = stored[1:] {
		take(stored[0])
	}
	result.Records, result.More = merged, result.More || len(stored) > 0
	return nil
}
