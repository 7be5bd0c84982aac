package etcd

import (
	"context"
	"fmt"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// scrub rids the files of all that has been compacted. Requests wait while the database is copied.
func (d *disk) scrub(ctx context.Context, client *clientv3.Client, server *etcdserver.EtcdServer) error {
	free, err := d.measure()
	if err != nil {
		return err
	}
	if needed := server.Backend().SizeInUse() + growthMargin; free < needed {
		return fmt.Errorf("%w: a new copy of the database needs %d MiB on the disk of %s", kv.ErrFull, needed>>20, d.dir)
	}
	if err := d.fillSegment(ctx, client); err != nil {
		return err
	}
	if err := releaseLog(ctx, client); err != nil {
		return err
	}
	return server.Defragment()
}

// fillSegment has etcd begin a new file of its log, which it does only when the last is full.
func (d *disk) fillSegment(ctx context.Context, client *clientv3.Client) error {
	before, err := logSegments(d.dir)
	padding := strings.Repeat("-", 1<<20)
	for now := before; err == nil && slices.Contains(before, slices.Max(now)); {
		if _, err = client.Delete(ctx, padding); err == nil {
			now, err = logSegments(d.dir)
		}
	}
	return err
}
