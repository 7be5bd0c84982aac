package replication

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

const (
	// A set's version is empty until its first copy is whole, and is outdated while a later one is being written.
	outdated = "outdated"
	// removed is the version of an empty set whose shard has left, as if its workspaces had been deleted.
	removed = "removed"

	batchKeys  = 16
	batchBytes = 256 << 10
)

var errNoCopy = errors.New("this shard keeps no copy of it")

// current reports whether there is a copy, after bringing it up to date if the reader is kv.Fresh.
func (c *Replicator) current(r *kv.Reader, set Set) (bool, error) {
	version, err := c.versions.Get(r.WithoutPreconditions(), set.record())
	if err != nil || version == "" || r.Consistency() != kv.Fresh || c.peers.Suspect(c.placement.KnownOwner(set.Cluster)) {
		return version != "", err
	}
	if r.MustCompare(set.copies()) {
		err = c.update(r, set)
	}
	if _, ownerDown := errors.AsType[*kv.Outage](err); ownerDown {
		return true, nil
	}
	return true, err
}

// Keep makes sure of a copy of each set that is another shard's. A transaction that then adds
// one of a set's Users passes its Reader, and so commits only while the copy is there.
func (c *Replicator) Keep(r *kv.Reader, sets ...Set) error {
	for _, set := range sets {
		for kept := c.placement.Owns(set.Cluster); !kept; {
			copied, err := c.current(r, set)
			if err == nil && !copied {
				err = c.update(r, set)
			}
			if err != nil {
				return err
			}
			version, err := c.versions.Get(r, set.record())
			if err != nil {
				return err
			}
			kept = version != ""
		}
	}
	return nil
}

func (c *Replicator) fetch(r *kv.Reader, set Set, version string) (content, error) {
	if r.Consistency() == kv.CopiesOnly {
		return content{}, rpc.Outage(c.placement.KnownOwner(set.Cluster), errNoCopy)
	}
	var (
		owner string
		found content
	)
	err := c.placement.Ask(r.Context(), set.Cluster, func(shard string) (err error) {
		if owner = shard; c.placement.Owns(set.Cluster) {
			return &kv.MovingError{Cluster: string(set.Cluster)} // it has arrived a moment ago
		}
		found, err = fetchMethod.Call(r.Context(), c.peers, shard, held{set, version})
		return err
	})
	if errors.Is(err, rpc.ErrRemoved) {
		return content{Version: removed}, nil
	}
	for _, one := range found.Items {
		if !c.belongs(one, set) {
			return content{}, rpc.Outage(owner, fmt.Errorf("it sent %.300q, which is no part of %v", one.Key, set))
		}
	}
	return found, err
}

// belongs keeps a shard from putting words in another's mouth, and a malformed key from reaching code that trusts its keys.
func (c *Replicator) belongs(one item, set Set) bool {
	if one.Object == nil {
		return !kv.Objects.Contains(one.Key) && len(c.kinds[set.Kind].More) > 0
	}
	if resource, id, _ := object.PlaceOf(one.Key); id == logicalcluster.SystemAdmin {
		return slices.Contains(c.kinds[set.Kind].System, resource)
	} else if c.kinds[set.Kind].Chooser != nil {
		return id == set.Cluster && !resource.IsBuiltIn()
	}
	holder, remote := c.setOf(one.Key)
	return remote && holder == set
}

var errOvertaken = errors.New("the copy has been written since it was fetched")

// update makes the copy what the owner has now. It is no part of the reader's transaction.
func (c *Replicator) update(r *kv.Reader, set Set) error {
	r = r.WithoutPreconditions()
	for {
		record, err := r.Get(set.record())
		if err != nil {
			return err
		}
		w := &writer{Replicator: c, reader: r, set: set}
		if record != nil {
			w.revision, w.version = record.Revision, string(record.Value)
		}
		found, err := c.fetch(r, set, w.version)
		if err != nil || found.Version == w.version {
			return err
		}
		if err := w.replace(found); !errors.Is(err, errOvertaken) {
			return err
		}
	}
}

// writer changes one copy. Each of its transactions writes the set's record, and
// fails if anyone else has: what they fetched may be newer. So a copy never goes back.
type writer struct {
	*Replicator
	reader   *kv.Reader
	set      Set
	revision int64
	version  string
}

// change is what happens to one key. Old is nil for a new one, and next for one that has gone.
type change struct{ old, next *item }

func (w *writer) replace(with content) error {
	changes, err := w.compare(with.Items)
	if err != nil {
		return err
	}
	most := batchKeys
	if w.kinds[w.set.Kind].Chooser != nil && w.version != "" {
		most = 1 // a watch that resumed between two changes of one revision would miss the second
	}
	for last := false; !last; {
		n := 0
		for size := 0; n < len(changes) && n < most; n++ {
			size += changes[n].next.size()
			if n > 0 && size > batchBytes {
				break
			}
		}
		version := with.Version
		last = n == len(changes)
		if !last && w.version == "" {
			version = ""
		} else if !last {
			version = outdated
		}
		if err := w.write(changes[:n], version); err != nil {
			return err
		}
		changes = changes[n:]
	}
	return nil
}

func (i *item) size() int {
	switch {
	case i == nil:
		return 0
	case i.Object != nil:
		return len(i.Object.Data)
	}
	return len(i.Value)
}

// compare puts removals first: in between, a copy of roles grants less rather than more.
func (w *writer) compare(wanted []item) (changes []change, _ error) {
	have := map[kv.Key]*item{}
	for entry, err := range w.reader.Scan(w.set.copies()) {
		if err != nil {
			return nil, err
		}
		copied := &item{Key: kv.Key(strings.TrimPrefix(string(entry.Key), string(w.set.copies()))), Value: entry.Value}
		if kv.Objects.Contains(copied.Key) {
			stored, err := w.objects.Open(w.reader.Context(), &kv.Entry{Key: copied.Key, Value: entry.Value})
			if err != nil {
				return nil, err
			}
			copied.Object, copied.Value = &stored.Value, nil
		}
		have[copied.Key] = copied
	}
	var writes []change
	for i := range wanted {
		next := &wanted[i]
		if old := have[next.Key]; old == nil || !bytes.Equal(old.Value, next.Value) || !reflect.DeepEqual(old.Object, next.Object) {
			writes = append(writes, change{old, next})
		}
		delete(have, next.Key)
	}
	for _, old := range have {
		changes = append(changes, change{old: old})
	}
	return append(changes, writes...), nil
}

func (w *writer) write(changes []change, version string) error {
	commit, err := kv.Update(w.reader, func(tx *kv.Tx) error {
		record, err := tx.Get(w.set.record())
		if err != nil {
			return err
		}
		if (record == nil && w.revision != 0) || (record != nil && record.Revision != w.revision) {
			return errOvertaken
		}
		tx.Put(w.set.record(), []byte(version))
		if record == nil && !w.permanent(w.set) {
			w.dropping.Add(tx, w.set.Kind, string(w.set.Cluster), w.set.Name)
		}
		for _, one := range changes {
			if err := w.apply(tx, one); err != nil {
				return err
			}
		}
		return nil
	})
	w.revision = commit.Revision
	return err
}

func (w *writer) apply(tx *kv.Tx, one change) error {
	key := cmp.Or(one.next, one.old).Key
	if one.next == nil {
		tx.Delete(kv.Copy(w.set.copies(), key))
	} else {
		value, err := w.seal(w.reader.Context(), *one.next)
		if err != nil {
			return err
		}
		tx.Put(kv.Copy(w.set.copies(), key), value)
	}
	if !kv.Objects.Contains(key) {
		for _, onKey := range w.kinds[w.set.Kind].OnKey {
			onKey(tx, w.set, key)
		}
		return nil
	}
	return object.Notify(tx, w.observers, object.Change{Ref: object.RefOf(key), Old: one.old.stored(), New: one.next.stored()})
}

func (i *item) stored() *object.Stored {
	if i == nil || i.Object == nil {
		return nil
	}
	return &object.Stored{Ref: object.RefOf(i.Key), Value: *i.Object}
}

// seal encrypts an object as this shard does its own.
func (c *Replicator) seal(ctx context.Context, one item) ([]byte, error) {
	if one.Object == nil {
		return one.Value, nil
	}
	return c.objects.Seal(ctx, one.stored())
}
