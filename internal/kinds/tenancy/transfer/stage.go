package transfer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Purpose says why a workspace is sealed. Its value is stored.
type Purpose string

// The purposes.
const (
	Arriving   Purpose = "arriving"
	Undeleting Purpose = "undeleting"
	// Left is for what stays behind after a move, until that is known to be safe elsewhere.
	Left    Purpose = "left"
	erasing Purpose = "erasing"
)

// Seal is the value of a workspace's key below kv.Hidden. Each write of the copy has it as a precondition,
// so a writer that has been replaced cannot spoil its successor's work. Fields may be added, but never changed.
type Seal struct {
	ID      logicalcluster.ID   `json:"id"`
	Path    logicalcluster.Path `json:"path"`
	Purpose Purpose             `json:"purpose"`
	// From is the shard that sends the workspace, and Attempt tells its tries apart.
	From    string `json:"from,omitempty"`
	Attempt string `json:"attempt,omitempty"`
}

// ErrSealBroken refuses the work on a copy that has been finished, given up or begun anew.
var ErrSealBroken = errors.New("the copy of the workspace has been given up")

// SealOf returns nil unless the workspace is sealed.
func SealOf(r *kv.Reader, id logicalcluster.ID) (*Seal, error) {
	entry, err := r.Get(kv.Hidden.Key(string(id)))
	if entry == nil || len(entry.Value) == 0 {
		return nil, err
	}
	seal := &Seal{}
	return seal, json.Unmarshal(entry.Value, seal)
}

// text is empty for a workspace that is hidden but not sealed.
func (s Seal) text() string {
	if s.Purpose == "" {
		return ""
	}
	encoded, _ := json.Marshal(s) //nolint:errchkjson // It holds only text.
	return string(encoded)
}

// Put hides and seals the workspace.
func (s Seal) Put(tx *kv.Tx) { tx.Put(kv.Hidden.Key(string(s.ID)), []byte(s.text())) }

// Require lets a transaction write the copy, for as long as that has this seal.
func (s Seal) Require(tx *kv.Tx) error {
	text, hidden, err := tx.Bulk(string(s.ID))
	if err == nil && (!hidden || text != s.text()) {
		return ErrSealBroken
	}
	return err
}

// stagedIn has a key for each resource of a copy that is not built in, since the LogicalCluster that lists them comes last.
func stagedIn(id logicalcluster.ID) kv.Prefix { return kv.Indexes.In("staged", string(id)) }

const (
	// writers commit at once, which lets etcd sync their transactions together.
	writers = 4
	// run is how many items one of them takes at a time.
	run = 256
)

// Stage writes items into a sealed workspace. No key may come twice, and a published export must follow its definitions.
func (t *Transfers) Stage(r *kv.Reader, seal Seal, items []Item) error {
	var content, attachments []Item
	for _, item := range items {
		switch _, id, isObject := object.PlaceOf(item.Key); {
		case isObject && id == seal.ID && item.Key != t.deps.Clusters.Key(id) && (item.Object != nil || item.Deleted),
			slices.ContainsFunc(t.KeysOf(seal.ID), func(own kv.Range) bool { return own.Contains(item.Key) }):
			content = append(content, item)
		case kv.Work.Contains(item.Key), kv.Schemas.Contains(item.Key), kv.Exports.Contains(item.Key):
			attachments = append(attachments, item)
		default:
			return fmt.Errorf("%.300q is no part of the workspace %s", item.Key, seal.ID)
		}
	}
	if err := t.noteResources(r, seal, content); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(writers)
	for part := range slices.Chunk(content, run) {
		group.Go(func() error { return jobs.RecoverPanic(func() error { return t.stageInOrder(r, seal, part) }) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return t.stageInOrder(r, seal, attachments)
}

func (t *Transfers) noteResources(r *kv.Reader, seal Seal, items []Item) error {
	var markers []Item
	last := object.Resource{}
	for _, item := range items {
		if resource, _, isObject := object.PlaceOf(item.Key); isObject && resource != last && !resource.IsBuiltIn() {
			last, markers = resource, append(markers, Item{Key: stagedIn(seal.ID).Key(kv.Objects.Split(item.Key)[:3]...)})
		}
	}
	return t.stageInOrder(r, seal, markers)
}

func (t *Transfers) stageInOrder(r *kv.Reader, seal Seal, items []Item) error {
	var used []replication.Set
	err := inBatches(r, seal, items, Item.Size, func(tx *kv.Tx, item Item) error {
		if !item.Deleted {
			tx.Grows()
			tx.Pack(string(seal.ID))
		}
		if !kv.Objects.Contains(item.Key) {
			return t.stageKey(tx, item)
		}
		var next *object.Stored
		if !item.Deleted {
			next = &object.Stored{Ref: object.RefOf(item.Key), Value: *item.Object}
		}
		old, err := t.deps.Objects.GetAsStored(&tx.Reader, object.RefOf(item.Key))
		if err != nil || (old == nil && next == nil) {
			return err
		}
		used, err = t.addUsed(used, next)
		return cmp.Or(err, t.place(tx, seal, old, next))
	})
	if err != nil {
		return err
	}
	return t.deps.Copies.Keep(r, used...)
}

// inBatches passes things to write, in as few transactions of a hidden workspace as they fit in.
func inBatches[T any](r *kv.Reader, seal Seal, things []T, size func(T) int, write func(*kv.Tx, T) error) error {
	for taken := 0; len(things) > 0; things = things[taken:] {
		_, err := kv.Update(r.WithoutRemote(), func(tx *kv.Tx) error {
			err := seal.Require(tx)
			for taken = 0; err == nil && taken < len(things) && tx.HasRoom(size(things[taken])); taken++ {
				err = write(tx, things[taken])
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *Transfers) stageKey(tx *kv.Tx, item Item) error {
	switch {
	case item.Deleted:
		tx.Delete(item.Key)
	case kv.Exports.Contains(item.Key):
		return t.deps.Exports.Adopt(tx, item.Key, item.Value)
	case kv.Work.Contains(item.Key):
		tx.Put(item.Key, nil) // it starts over, since this shard may have the same job for its own reasons
	default:
		if present, err := tx.Get(item.Key); err != nil || (present != nil && bytes.Equal(present.Value, item.Value)) {
			return err
		}
		tx.Put(item.Key, item.Value)
	}
	return nil
}

// addUsed adds the other workspaces' replication sets that an object stands on. The object may be nil.
func (t *Transfers) addUsed(used []replication.Set, stored *object.Stored) ([]replication.Set, error) {
	if t.deps.Peers.Alone() {
		return nil, nil
	}
	keys, err := t.deps.Objects.IndexKeys(stored, t.config.Indexes...)
	for _, key := range keys {
		for _, set := range t.deps.Copies.UsedBy(key) {
			if set.Cluster != stored.Cluster && !slices.Contains(used, set) {
				used = append(used, set)
			}
		}
	}
	return used, err
}

// place changes one object, with all the keys that follow from it.
func (t *Transfers) place(tx *kv.Tx, seal Seal, old, next *object.Stored) error {
	if err := t.deps.Objects.Place(tx, old, next, t.config.Indexes...); err != nil {
		return err
	}
	if next == nil {
		if err := object.Notify(tx, t.config.Left, object.Change{Ref: old.Ref, Old: old}); err != nil {
			return err
		}
	}
	if cmp.Or(old, next).Resource != t.deps.Workspaces.Resource {
		return nil
	}
	for _, stored := range []*object.Stored{old, next} {
		ws, err := t.deps.Workspaces.Open(stored)
		if err == nil && ws != nil && slices.Contains(ws.Finalizers, workspace.Finalizer) {
			err = t.deps.Links.Relink(tx, workspace.IDOf(ws), workspace.ReferenceTo(seal.ID, ws), seal.Path.Join(ws.Name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
