package kv

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Entry is a key with its value. Values are shared: do not modify them.
type Entry struct {
	Key   Key
	Value []byte
	// Revision is that of the last write, and Created that of the first. Both
	// are zero for a write that its transaction has yet to commit.
	Revision, Created int64

	stored []byte // Value after its checksum, if it has one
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
}

// Read returns a Reader whose calls end with ctx.
func (db *DB) Read(ctx context.Context) *Reader { return &Reader{ctx: ctx, db: db} }

// Context returns the context of the request or job.
func (r *Reader) Context() context.Context { return r.ctx }

// WithoutPreconditions returns a Reader of committed data that adds no guards to a transaction.
func (r *Reader) WithoutPreconditions() *Reader { return r.WithContext(r.ctx) }

// WithContext is WithoutPreconditions under another context. The consistency stays.
func (r *Reader) WithContext(ctx context.Context) *Reader {
	next := *r
	next.ctx, next.tx = ctx, nil
	return &next
}

// DB returns the store that it reads.
func (r *Reader) DB() *DB { return r.db }

// Depth counts the transactions that this reader follows up on, each inside the last. See Tx.FollowUp.
func (r *Reader) Depth() int { return int(r.depth) }

// Get returns the entry at key, or nil. In a transaction it sees the
// transaction's own writes, and guards on what it read. A damaged value is a *DamageError.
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

// Page reads committed entries. It adds no guard to a transaction. Whoever uses a value must ask its Err first.
func (r *Reader) Page(within Range, options PageOptions) (*Page, error) {
	if err := r.db.refuseForeign(within); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(r.ctx, callTimeout)
	defer cancel()
	response, err := r.db.engine.Client.Do(ctx, r.db.rangeOp(within, options))
	if err != nil {
		return nil, classify(err)
	}
	got := response.Get()
	page := &Page{Entries: r.db.entries(got.Kvs), More: got.More, Revision: options.Revision}
	if page.Revision == 0 {
		page.Revision = r.db.offset.fromEtcd(got.Header.Revision)
	}
	return page, nil
}

// Count returns the number of entries that Page would return if it had no limit. It reads no values, but visits every key.
func (r *Reader) Count(within Range, options PageOptions) (int64, error) {
	if err := r.db.refuseForeign(within); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(r.ctx, callTimeout)
	defer cancel()
	op := r.db.rangeOp(within, PageOptions{From: options.From, Revision: options.Revision})
	clientv3.WithCountOnly()(&op)
	response, err := r.db.engine.Client.Do(ctx, op)
	if err != nil {
		return 0, classify(err)
	}
	return response.Get().Count, nil
}

const scanPage = 5000

// Scan yields the committed entries below prefix, as of one revision. After an error it stops.
func (r *Reader) Scan(prefix Prefix) iter.Seq2[*Entry, error] {
	return func(yield func(*Entry, error) bool) {
		for options := (PageOptions{Limit: scanPage}); ; {
			page, err := r.Page(prefix, options)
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
	ops := make([]clientv3.Op, len(prefixes))
	for i, prefix := range prefixes {
		ops[i] = r.db.rangeOp(prefix, PageOptions{Limit: 1, Revision: revision})
		clientv3.WithKeysOnly()(&ops[i])
	}
	pages, err := r.readAll(ops)
	for i := range pages {
		if len(pages[i].Entries) > 0 {
			occupied = append(occupied, prefixes[i])
		}
	}
	return occupied, err
}

// pages reads from at most maxOps prefixes. It may answer for only the first few.
func (r *Reader) pages(prefixes []Prefix, options PageOptions) ([]Page, error) {
	ops := make([]clientv3.Op, len(prefixes))
	for i, prefix := range prefixes {
		ops[i] = r.db.rangeOp(prefix, options)
	}
	return r.readAll(ops)
}

func (r *Reader) readAll(ops []clientv3.Op) ([]Page, error) {
	ctx, cancel := context.WithTimeout(r.ctx, callTimeout)
	defer cancel()
	pages := make([]Page, 0, len(ops))
	for batch := range slices.Chunk(ops, maxOps) {
		response, err := r.db.engine.Client.Txn(ctx).Then(batch...).Commit()
		if err != nil {
			return nil, classify(err)
		}
		for _, one := range response.Responses {
			got := one.GetResponseRange()
			pages = append(pages, Page{
				Entries: r.db.entries(got.Kvs), More: got.More, Revision: r.db.offset.fromEtcd(response.Header.Revision),
			})
		}
	}
	return pages, nil
}

func (db *DB) rangeOp(within Range, options PageOptions) clientv3.Op {
	start := db.prefix + within.span()
	opts := []clientv3.OpOption{clientv3.WithRev(db.offset.toEtcd(options.Revision)), clientv3.WithLimit(options.Limit)}
	if _, isPrefix := within.(Prefix); isPrefix {
		opts = append(opts, clientv3.WithRange(clientv3.GetPrefixRangeEnd(start)))
		start = max(start, db.prefix+string(options.From))
	}
	if db.local() {
		// A lone member has applied every write that it has acknowledged.
		opts = append(opts, clientv3.WithSerializable())
	}
	return clientv3.OpGet(start, opts...)
}

func (db *DB) entries(kvs []*mvccpb.KeyValue) []Entry {
	entries := make([]Entry, len(kvs))
	for i, kv := range kvs {
		entries[i] = db.entry(kv)
	}
	return entries
}

func (db *DB) entry(kv *mvccpb.KeyValue) Entry {
	entry := ParseEntry(Key(kv.Key[len(db.prefix):]), kv.Value)
	entry.Revision, entry.Created = db.offset.fromEtcd(kv.ModRevision), db.offset.fromEtcd(kv.CreateRevision)
	if entry.Err() != nil {
		db.ReportDamage(entry.Key)
	}
	return entry
}
