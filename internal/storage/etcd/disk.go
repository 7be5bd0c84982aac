package etcd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// etcd ends the process when a write fails, so writes must stop before the disk is full.
const (
	// growthMargin must be free for the store to grow, on the disk and inside the database
	// together: that never shrinks. logMargin of it must be on the disk, for two segments of the log.
	growthMargin, logMargin = 256 << 20, 128 << 20
	// A file of reserveBytes is given up when something else has filled the disk, so that deletes can go on.
	reserveBytes, reserveName = 32 << 20, "reserve"
	// writeMargin must be free for any write.
	writeMargin = 4 << 20
	// diskAge is how long a measurement is trusted.
	diskAge = 10 * time.Millisecond
)

// disk is the file system of an embedded etcd.
type disk struct {
	dir string

	mu       sync.Mutex
	free     int64
	measured time.Time
	reserved bool
	// trimmed is the last segment of the log when that was last trimmed.
	trimmed string
}

// room returns kv.ErrFull if there is too little for a write. reusable is what is free inside the database.
func (d *disk) room(grows bool, reusable int64) error {
	switch free, err := d.measure(); {
	case err != nil:
		return fmt.Errorf("%w: cannot measure the disk: %w", kv.ErrUnavailable, err)
	case free < writeMargin:
		return fmt.Errorf("%w: the server's disk has no space left; only reads work until some is freed", kv.ErrFull)
	case grows && (free < logMargin || free+reusable < growthMargin):
		return fmt.Errorf("%w: the server's disk has less than %d MiB left; reads and deletes still work", kv.ErrFull, growthMargin>>20)
	}
	return nil
}

// measure returns the free bytes, after it has given up or renewed the reserve.
func (d *disk) measure() (_ int64, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.measured) < diskAge {
		return d.free, nil
	}
	if d.free, err = freeBytes(d.dir); err != nil {
		return 0, err
	}
	switch path := filepath.Join(d.dir, reserveName); {
	case d.free < reserveBytes/2:
		if err = os.Remove(path); err == nil {
			klog.InfoS("The disk is full; using the reserve for deletes", "directory", d.dir)
			d.free, err = freeBytes(d.dir)
		} else if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		d.reserved = false
	case d.free >= growthMargin+reserveBytes && !d.reserved:
		d.reserved = true
		if allocate(path, reserveBytes) != nil {
			klog.InfoS("Cannot set aside a reserve on the disk", "path", path)
		}
	}
	d.measured = time.Now()
	return d.free, err
}

// SpareBytes returns what other files can take of a directory's disk, and still leave a store there room to grow. It may be negative.
func SpareBytes(dir string) (int64, error) {
	free, err := freeBytes(dir)
	return free - 2*growthMargin, err
}

func freeBytes(dir string) (int64, error) {
	var system syscall.Statfs_t
	if err := syscall.Statfs(dir, &system); err != nil || system.Blocks == 0 {
		return math.MaxInt64 / 2, err // some file systems do not say
	}
	return int64(min(float64(system.Bavail)*float64(system.Bsize), math.MaxInt64/2)), nil
}

func allocate(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, fileutil.PrivateFileMode)
	if err != nil {
		return err
	}
	return errors.Join(fileutil.Preallocate(file, size, true), file.Close())
}

// trimLog has etcd let go of a long log on a full disk.
func (d *disk) trimLog(ctx context.Context, client *clientv3.Client) error {
	segments, err := logSegments(d.dir)
	if err != nil || len(segments) <= 1 || segments[len(segments)-1] == d.trimmed || d.room(true, 0) == nil {
		return err
	}
	if err = releaseLog(ctx, client); err == nil {
		d.trimmed = segments[len(segments)-1]
	}
	return err
}

// releaseLog has etcd give up all but the last file of its log. It does so only after
// a number of entries, however large they are, so it is sent that many empty ones.
func releaseLog(ctx context.Context, client *clientv3.Client) error {
	const atOnce = 128
	var senders errgroup.Group
	senders.SetLimit(atOnce)
	for range etcdserver.DefaultSnapshotCount + atOnce {
		senders.Go(func() error {
			_, err := client.Delete(ctx, "none")
			return err
		})
	}
	return senders.Wait()
}
