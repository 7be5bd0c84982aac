package kv

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
)

// Entry is a key with its value. Values are shared: do not modify them.
type Entry struct {
	Key   Key
	Value []byte
	// Revision is that of the last write, and Created that of the first. Both
	// are zero for a write that its transaction has yet to commit.
	Revision, Created int64

	stored  []byte // what the value was read from, if that has a checksum
	checked bool

	// Opened is what the layer above has made of the value, perhaps before it was committed.
	// It may be set on what Get returns, since that is the caller's own.
	Opened any
}

// Reader reads the store for one request or job. Absence is a nil Entry;
// an error never means absence.
type Reader struct {
	ctx context.Context
	db  *DB
	tx  *Tx // nil outside a transaction

	consistency Consistency
	compared    *sync.Map // the copies that a Fresh reader has compared, by their prefixes
	depth       int32
	onBehalfOf  Key
	// follows is the committed transaction that the reader follows up on, if any.
	follows *Tx
}

// Read returns a Reader whose calls end with ctx.
func (db *DB) Read(ctx context.Context) *Reader { return &Reader{ctx: ctx, db: db} }

// Context returns the context of the request or job.
func (r *Reader) Context() context.Context { return r.ctx }

// WithoutPreconditions returns a Reader of committed data that adds no preconditions to a transaction.
func (r *Reader) WithoutPreconditions() *Reader { return r.WithContext(r.ctx) }

// WithContext is WithoutPreconditions under another context. The consistency stays.
func (r *Reader) WithContext(ctx context.Context) *Reader {
	next := *r
	next.ctx, next.tx = ctx, nil
	return &next
}

// OnBehalfOf returns a Reader for work that someone has asked for on the value at key.
// Its transactions, and the jobs that follow up on those before they return, can tell that with IsOnBehalfOf.
func (r *Reader) OnBehalfOf(key Key) *Reader {
	next := *r
	next.onBehalfOf = key
	return &next
}

// IsOnBehalfOf reports whether the Reader stems from a call of OnBehalfOf with that key.
func (r *Reader) IsOnBehalfOf(key Key) bool { return r.onBehalfOf == key }

// InTransaction reports whether its reads become preconditions.
func (r *Reader) InTransaction() bool { return r.tx != nil }

// DB returns the store that it reads.
func (r *Reader) DB() *DB { return r.db }

// Depth counts the transactions that this reader follows up on, each inside the last. See Tx.FollowUp.
func (r *Reader) Depth() int { return int(r.depth) }

// Get returns the entry at key, or nil. In a transaction it sees the
// transaction's own writes, and makes what it read a precondition. A damaged value is a *DamageError.
func (r *Reader) Get(key Key) (*Entry, error) {
	entry, err := r.get(key)
	if err = cmp.Or(err, entry.Err()); err != nil {
		return nil, err
	}
	return entry, nil
}

func (r *Reader) get(key Key) (*Entry, error) {
	if r.tx != nil {
		if entry, known := r.tx.known(key); known {
			return entry, nil
		}
	}
	page, err := r.Page(key, PageOptions{})
	if err != nil {
		return nil, err
	}
	var entry *Entry
	if len(page.Entries) > 0 {
		entry = &page.Entries[0]
		if earlier := r.follows; earlier != nil && earlier.revision == entry.Revision && earlier.written[key] != nil {
			entry.Opened = earlier.written[key].Opened
		}
	}
	if r.tx != nil {
		r.tx.remember(key, entry)
	}
	return entry, nil
}

// PageOptions choose a part of a range.
type PageOptions struct {
	// From is the first key wanted. Empty means the start of the range.
	From Key
	// Limit caps the entries, of which there are fewer if they pass PageBytes. Zero means all.
	Limit int64
	// Revision reads the past. Zero means now.
	Revision int64
}

// Page is a part of a range, in key order.
type Page struct {
	Entries []Entry
	// More is set if the limit has left entries out.
	More bool
	// Revision is the one at which the page was read.
	Revision int64
}

// Next returns where the following page starts, or "" after the last.
func (p *Page) Next() Key {
	if !p.More {
		return ""
	}
	return p.Entries[len(p.Entries)-1].Key + "\x00"
}

// Bytes returns the size of the keys and values.
func (p *Page) Bytes() (bytes int64) {
	for i := range p.Entries {
		bytes += int64(len(p.Entries[i].Key) + len(p.Entries[i].Value))
	}
	return bytes
}

// Page reads committed entries. It adds no precondition to a transaction. Whoever uses a value must ask its Err first.
func (r *Reader) Page(within Range, options PageOptions) (*Page, error) {
	if err := r.db.refuseRemote(within); err != nil {
		return nil, err
	}
	ctx, cancel := r.callContext()
	defer cancel()
	result, err := r.db.engine.Range(ctx, r.db.query(within, options))
	if err != nil {
		return nil, err
	}
	page := r.db.page(result)
	page.Revision = cmp.Or(options.Revision, page.Revision)
	return &page, nil
}

// Count returns the number of entries that Page would return if it had no limit. It reads no values, but visits every key.
func (r *Reader) Count(within Range, options PageOptions) (int64, error) {
	if err := r.db.refuseRemote(within); err != nil {
		return 0, err
	}
	ctx, cancel := r.callContext()
	defer cancel()
	query := r.db.query(within, PageOptions{From: options.From, Revision: options.Revision})
	query.CountOnly = true
	result, err := r.db.engine.Range(ctx, query)
	return result.Count, err
}

const scanPage = 5000

// Scan yields the committed entries below prefix, as of one revision. After an error it stops.
func (r *Reader) Scan(prefix Prefix) iter.Seq2[*Entry, error] { return r.ScanAt(prefix, 0) }

// ScanAt is Scan for any range, as it was at a revision.
func (r *Reader) ScanAt(within Range, revision int64) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		options := PageOptions{Limit: scanPage, Revision: revision}
		for {
			page, err := r.Page(within, options)
			if err != nil {
				yield(nil, err)
				return
			}
			for i := range page.Entries {
				if !yield(&page.Entries[i], nil) {
					return
				}
			}
			options.From, options.Revision = page.Next(), page.Revision
			if options.From == "" {
				return
			}
		}
	}
}

// Occupied returns those of the prefixes that have a committed key below them. It reads no values.
func (r *Reader) Occupied(prefixes []Prefix, revision int64) (occupied []Prefix, _ error) {
	queries := make([]Query, len(prefixes))
	for i, prefix := range prefixes {
		queries[i] = r.db.query(prefix, PageOptions{Limit: 1, Revision: revision})
		queries[i].KeysOnly = true
	}
	pages, err := r.readAll(queries)
	for i := range pages {
		if len(pages[i].Entries) > 0 {
			occupied = append(occupied, prefixes[i])
		}
	}
	return occupied, err
}

// pages reads from at most maxOps prefixes. It may answer for only the first few.
func (r *Reader) pages(prefixes []Prefix, options PageOptions) ([]Page, error) {
	queries := make([]Query, len(prefixes))
	for i, prefix := range prefixes {
		queries[i] = r.db.query(prefix, options)
	}
	return r.readAll(queries)
}

func (r *Reader) readAll(queries []Query) ([]Page, error) {
	ctx, cancel := r.callContext()
	defer cancel()
	pages := make([]Page, 0, len(queries))
	for batch := range slices.Chunk(queries, maxOps) {
		results, err := r.db.engine.Ranges(ctx, batch)
		if err != nil {
			return nil, err
		}
		for _, result := range results {
			pages = append(pages, r.db.page(result))
		}
	}
	return pages, nil
}

// callContext bounds a read of an external etcd. One in this process waits for nobody.
func (r *Reader) callContext() (context.Context, context.CancelFunc) {
	if r.db.local() {
		return r.ctx, func() {}
	}
	return context.WithTimeout(r.ctx, callTimeout)
}

func (db *DB) query(within Range, options PageOptions) Query {
	query := Query{Span: Span{Key: db.prefix + within.span()}, Revision: db.offset.toEtcd(options.Revision), Limit: options.Limit}
	if _, isPrefix := within.(Prefix); isPrefix {
		query.Span = Below(query.Key)
		query.Key = max(query.Key, db.prefix+string(options.From))
	}
	return query
}

func (db *DB) page(result Result) Page {
	entries := make([]Entry, len(result.Records))
	for i, record := range result.Records {
		entries[i] = db.entry(record)
	}
	return Page{Entries: entries, More: result.More, Revision: db.offset.fromEtcd(result.Revision)}
}

func (db *DB) entry(record Record) Entry {
	entry := ParseEntry(Key(record.Key[len(db.prefix):]), record.Value)
	entry.Revision, entry.Created = db.offset.fromEtcd(record.Revision), db.offset.fromEtcd(record.Created)
	if entry.Err() != nil {
		db.ReportDamage(entry.Key)
	}
	return entry
}
