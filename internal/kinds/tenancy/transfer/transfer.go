package transfer

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/crossshard"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Deps are what the package is given.
type Deps struct {
	Objects    *object.Store
	Jobs       *jobs.Queue
	Peers      *rpc.Peers
	Placement  placement.Placement
	Copies     *replication.Replicator
	Clusters   *directory.Directory
	Catalog    *catalog.Catalog
	Workspaces *object.TypedStore[tenancy.Workspace]
	Shards     *scheduling.Shards
	Links      *crossshard.Links
	Exports    *apiexport.Kinds
}

// Config is what the kinds keep for a workspace outside the write pipeline's indexes.
type Config struct {
	// Keys return those that belong to one workspace. They are copied as they are.
	Keys []func(logicalcluster.ID) []kv.Range
	// Indexes are those that the hooks of a kind keep.
	Indexes []object.Index
	// Arrived see each object of their resources, as a create, in a job after its workspace has come to light.
	Arrived []object.Observer
	// Left see each object that is erased, as a delete. Their transaction knows of no other shard, so they should only add jobs.
	Left []object.Observer
}

// Transfers is safe for concurrent use once the server has been assembled.
type Transfers struct {
	deps   Deps
	config Config

	settling, erasing jobs.Kind
}

// New registers the jobs.
func New(deps Deps, config Config) *Transfers {
	t := &Transfers{deps: deps, config: config}
	t.settling = deps.Jobs.Register("arrived", t.settle).ForTransfer()
	t.erasing = deps.Jobs.Register("erase", t.eraseInJob).ForTransfer()
	return t
}

// KeysOf returns where a workspace has keys that are no objects.
func (t *Transfers) KeysOf(id logicalcluster.ID) (ranges []kv.Range) {
	for _, of := range t.config.Keys {
		ranges = append(ranges, of(id)...)
	}
	return ranges
}

// Item is one key of a workspace, decrypted. It is sent between shards.
type Item struct {
	Key kv.Key `json:"key"`
	// Object is set for the key of an object, and Value may be for any other.
	Object  *object.Value `json:"object,omitempty"`
	Value   []byte        `json:"value,omitempty"`
	Deleted bool          `json:"deleted,omitempty"`
}

// Size is about the bytes that it takes.
func (i Item) Size() int {
	if i.Object != nil {
		return len(i.Key) + len(i.Object.Data)
	}
	return len(i.Key) + len(i.Value)
}

func itemOf(ctx context.Context, entry *kv.Entry, open func(context.Context, *kv.Entry) (*object.Stored, error)) (Item, error) {
	if !kv.Objects.Contains(entry.Key) {
		return Item{Key: entry.Key, Value: entry.Value}, entry.Err()
	}
	stored, err := open(ctx, entry)
	if err != nil {
		return Item{}, err
	}
	return Item{Key: entry.Key, Object: &stored.Value}, nil
}

// InPages passes on entries in their order, about a megabyte at a time.
func InPages(take func([]*kv.Entry) error, sources ...kv.Entries) error {
	var page []*kv.Entry
	bytes := 0
	for _, entries := range sources {
		for entry, err := range entries {
			if err != nil {
				return err
			}
			if page, bytes = append(page, entry), bytes+len(entry.Key)+len(entry.Value); bytes < kv.PageBytes {
				continue
			}
			if err := take(page); err != nil {
				return err
			}
			page, bytes = nil, 0
		}
	}
	if len(page) == 0 {
		return nil
	}
	return take(page)
}

// ItemsOf opens entries. An object gets its derived fields, since its new shard may see no reason to derive them.
func (t *Transfers) ItemsOf(ctx context.Context, entries []*kv.Entry) (items []Item, err error) {
	items = make([]Item, len(entries))
	for i := 0; err == nil && i < len(entries); i++ {
		items[i], err = itemOf(ctx, entries[i], t.deps.Objects.Open)
	}
	return items, err
}

// Digest is a count and a hash of some objects, in any order.
type Digest struct {
	Objects int64    `json:"objects"`
	Sum     [32]byte `json:"sum"`
}

// Add leaves out what is not an object.
func (d *Digest) Add(item Item) {
	if item.Object == nil {
		return
	}
	h, hash := item.Object.Header, sha256.New()
	hash.Write([]byte(string(item.Key) + "\n" + h.Version + "\n" + h.SchemaHash + "\n" + h.Export + "\n"))
	hash.Write(item.Object.Data)
	subtle.XORBytes(d.Sum[:], d.Sum[:], hash.Sum(nil))
	d.Objects++
}
