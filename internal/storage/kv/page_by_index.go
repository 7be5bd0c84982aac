package kv

import (
	"slices"
	"strings"
)

const (
	indexPage  = 4096
	firstBatch = 4
)

// PageAmong is Page for the keys below within whose next segment is also the
// next segment of some key below index. It costs what those keys cost, however
// many others lie between them. options.Limit must be positive.
func (r *Reader) PageAmong(within, index Prefix, options PageOptions) (*Page, error) {
	listing := PageOptions{Revision: options.Revision, Limit: min(options.Limit+1, indexPage)}
	if options.From != "" {
		listing.From = Key(index) + Key(within.nextSegment(options.From))
	}
	page, last, bytes := &Page{}, "", int64(0)
	batch := firstBatch
	for {
		listed, err := r.PageKeys(index, listing)
		if err != nil {
			return nil, err
		}
		page.Revision = listed.Revision
		var prefixes []Prefix
		for _, entry := range listed.Entries {
			if segment := index.nextSegment(entry.Key); segment != last {
				prefixes, last = append(prefixes, within+Prefix(segment)), segment
			}
		}
		// Batches grow while they leave room, so that few are read in vain.
		for len(prefixes) > 0 {
			parts, err := r.pages(prefixes[:min(batch, len(prefixes))], PageOptions{
				From: options.From, Revision: page.Revision, Limit: options.Limit + 1 - int64(len(page.Entries)),
			})
			if err != nil {
				return nil, err
			}
			for _, part := range parts {
				page.More = len(part.Entries) > 0 && bytes >= PageBytes
				if page.More {
					return page, nil
				}
				page.Entries, bytes = append(page.Entries, part.Entries...), bytes+part.Bytes()
				page.More = int64(len(page.Entries)) > options.Limit
				if page.More {
					page.Entries = slices.Clip(page.Entries[:options.Limit])
					return page, nil
				}
				page.More = part.More && bytes >= PageBytes
				if page.More {
					return page, nil
				} else if part.More {
					options.From, batch = part.Next(), 0
					break
				}
				prefixes = prefixes[1:]
			}
			batch = min(max(2*batch, 1), maxOps)
		}
		// The index is read in growing pages too, since a part of a large list needs little of it.
		listing = PageOptions{From: listed.Next(), Revision: listed.Revision, Limit: min(2*listing.Limit, indexPage)}
		if listing.From == "" {
			return page, nil
		}
	}
}

// nextSegment returns the escaped segment of key that follows p, with its slash.
func (p Prefix) nextSegment(key Key) string {
	segment, _, _ := strings.Cut(strings.TrimPrefix(string(key), string(p)), "/")
	return segment + "/"
}
