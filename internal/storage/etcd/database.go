package etcd

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// ErrInUse refuses to read the directory of an etcd that runs.
var ErrInUse = errors.New("a running server has it open")

// viewDatabase reads a stopped etcd's database file, and never writes to it. The
// library trusts the file's pages, so a panic or a bad address in view means damage.
func viewDatabase(dir string, view func(*bolt.Tx) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged(dir, "its database has a garbled page (%.200v)", cause)
		}
	}()
	path := datadir.ToBackendFileName(dir)
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true, Timeout: time.Millisecond, MmapFlags: readAhead})
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return ErrInUse
	case errors.Is(err, os.ErrPermission):
		return err
	case err != nil:
		return damaged(dir, "its database cannot be opened (%v)", err)
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	return db.View(func(tx *bolt.Tx) error {
		if info.Size() < tx.Size() {
			return damaged(dir, "its database has been cut off at %d of %d bytes", info.Size(), tx.Size())
		}
		return view(tx)
	})
}

// eachRevision visits each stored change of a key, oldest first. The slices last as long as tx.
func eachRevision(dir string, tx *bolt.Tx, visit func(key, value []byte, deleted bool)) error {
	changes := tx.Bucket(schema.Key.Name())
	if changes == nil {
		return nil
	}
	var previous []byte
	finder, n := changes.Cursor(), 0
	return changes.ForEach(func(revision, change []byte) error {
		// A walk does not read the keys of the inner pages. A garbled sector of them misleads a search for many records.
		const sample = 8
		n++
		if n%sample == 0 {
			if found, _ := finder.Seek(revision); !bytes.Equal(found, revision) {
				return damaged(dir, "its database has a garbled page")
			}
		}
		key, value, ok := splitChange(change)
		if !ok || bytes.Compare(previous, revision) >= 0 {
			return damaged(dir, "its database has a garbled record")
		}
		mvcc.BytesToRev(revision) // which panics if it is none
		previous = revision
		visit(key, value, mvcc.IsTombstone(revision))
		return nil
	})
}

// splitChange reads an mvccpb.KeyValue without copying it.
func splitChange(message []byte) (key, value []byte, ok bool) {
	const keyField, valueField = 1, 5
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		isBytes := number == keyField || number == valueField
		if length < 0 || isBytes != (kind == protowire.BytesType) {
			return nil, nil, false
		}
		switch number {
		case keyField:
			key, _ = protowire.ConsumeBytes(message[1:])
		case valueField:
			value, _ = protowire.ConsumeBytes(message[1:])
		}
		message = message[length:]
	}
	return key, value, len(key) > 0
}

// Peek calls read with the store in the directory of a stopped etcd, which it leaves as it is. After
// a crash that is the store of a moment before: the last writes are only in the log until the next start.
func Peek(dir, prefix string, read func(kv.Dump) error) error {
	if found, err := inspect(dir); err != nil {
		return err
	} else if found.fresh {
		return fmt.Errorf("%s holds no etcd", dir)
	}
	root := []byte(kv.Root(prefix))
	return viewDatabase(dir, func(tx *bolt.Tx) error {
		values := map[kv.Key][]byte{}
		err := eachRevision(dir, tx, func(key, value []byte, deleted bool) {
			if key, ours := bytes.CutPrefix(key, root); ours && deleted {
				delete(values, kv.Key(key))
			} else if ours {
				values[kv.Key(key)] = value
			}
		})
		if err != nil {
			return err
		}
		return read(kv.Dump{Keys: int64(len(values)), Entries: func(yield func(*kv.Entry, error) bool) {
			for _, key := range slices.Sorted(maps.Keys(values)) {
				if !yield(new(kv.ParseEntry(key, bytes.Clone(values[key]))), nil) {
					return
				}
			}
		}})
	})
}
