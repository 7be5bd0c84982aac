package etcd

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

func damaged(dir, format string, args ...any) error {
	return fmt.Errorf("the data in %s is damaged: %s. Nothing has been changed. Keep it, "+
		"and run coppice restore with a backup and a new --root-directory",
		dir, fmt.Sprintf(format, args...))
}

// IsEmpty reports whether etcd would start afresh in dir.
func IsEmpty(dir string) bool {
	if segments, err := logSegments(dir); err != nil || len(segments) > 0 {
		return false
	}
	found, err := inspect(dir)
	return found.fresh && err == nil
}

// contents is what a sound directory holds.
type contents struct {
	// fresh is set if nothing was ever stored in it.
	fresh bool
	// records counts the revisions of all keys.
	records int64
}

// inspect refuses a damaged directory before etcd opens it. That would write to it first, and then
// panic, partly in goroutines that nobody can guard; or it would start afresh on what is left.
func inspect(dir string) (found contents, _ error) {
	segments, errLog := logSegments(dir)
	size, errDatabase := databaseSize(dir)
	switch err := errors.Join(errLog, errDatabase); {
	case err != nil:
		return found, err
	case size == 0 && len(segments) == 0:
		return contents{fresh: true}, nil
	case size == 0:
		return found, damaged(dir, "its database, member/snap/db, is missing or empty")
	}
	var applied uint64
	err := viewDatabase(dir, func(tx *bolt.Tx) error {
		if meta := tx.Bucket(schema.Meta.Name()); meta != nil && meta.Get(schema.MetaConsistentIndexKeyName) != nil {
			applied = binary.BigEndian.Uint64(meta.Get(schema.MetaConsistentIndexKeyName))
		}
		// This touches each page, as etcd is about to, but decodes and keeps nothing.
		return tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			if string(name) == string(schema.Key.Name()) {
				return eachRevision(dir, tx, func(_, _ []byte, _ bool) { found.records++ })
			}
			return bucket.ForEach(func(_, _ []byte) error { return nil })
		})
	})
	switch {
	case err != nil:
		return found, err
	case len(segments) == 0 && applied == 0:
		return contents{fresh: true}, nil // the first start was cut short
	case len(segments) == 0:
		return found, damaged(dir, "its log, member/wal, is missing")
	}
	switch log, err := readLog(segments); {
	case errors.Is(err, fs.ErrPermission):
		return found, err
	case err != nil:
		return found, damaged(dir, "its log, member/wal, is garbled (%.200v)", err)
	case log.last < applied:
		return found, damaged(dir, "its log, member/wal, ends at entry %d, and its database has got to %d", log.last, applied)
	case log.snapshot > applied:
		return found, damaged(dir, "its database is older than its log")
	}
	return found, nil
}

func databaseSize(dir string) (int64, error) {
	info, err := os.Stat(datadir.ToBackendFileName(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// logSegments returns the paths of the log's files, oldest first.
func logSegments(dir string) (paths []string, _ error) {
	files, err := os.ReadDir(datadir.ToWALDir(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, file := range files {
		if strings.HasSuffix(file.Name(), ".wal") {
			paths = append(paths, filepath.Join(datadir.ToWALDir(dir), file.Name()))
		}
	}
	return paths, nil
}

// logExtent has the indexes of a log's last snapshot, from which etcd replays it, and of its last entry.
type logExtent struct{ snapshot, last uint64 }

// readLog accepts a torn last record, which was never acknowledged and which etcd drops.
func readLog(segments []string) (log logExtent, err error) {
	var readers []fileutil.FileReader
	for _, path := range segments {
		file, err := os.Open(path)
		if err != nil {
			return log, err
		}
		defer func() { _ = file.Close() }() // it was only read
		readers = append(readers, fileutil.NewFileReader(file))
	}
	decoder, record := wal.NewDecoder(readers...), &walpb.Record{}
	var entry raftpb.Entry
	var snapshots []uint64
	for err == nil {
		if err = decoder.Decode(record); err != nil {
			break
		}
		switch record.GetType() {
		case wal.CrcType:
			if sum := decoder.LastCRC(); sum != 0 {
				err = record.Validate(sum)
			}
			decoder.UpdateCRC(record.GetCrc())
		case wal.EntryType:
			err = proto.Unmarshal(record.Data, &entry)
			log.last = entry.GetIndex()
		case wal.SnapshotType:
			var snapshot walpb.Snapshot
			err = proto.Unmarshal(record.Data, &snapshot)
			snapshots = append(snapshots, snapshot.GetIndex())
		case wal.MetadataType, wal.StateType:
		default:
			err = fmt.Errorf("a record has the type %d", record.GetType())
		}
	}
	switch {
	case !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
		return log, err
	case len(snapshots) == 0:
		return log, errors.New("it lacks its start")
	}
	log.snapshot = slices.Max(snapshots)
	log.last = max(log.last, log.snapshot)
	return log, nil
}
