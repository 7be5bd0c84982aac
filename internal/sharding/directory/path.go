package directory

import (
	"context"
	"strings"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// PathKey returns the key that holds the id of the cluster with that canonical
// path. It lies on the cluster's shard, and on that of its parent.
func PathKey(path logicalcluster.Path) kv.Key { return kv.Paths.Key(string(path)) }

var paths = kv.NewKeyProjection(func(_ context.Context, entry *kv.Entry) (logicalcluster.ID, int, error) {
	if entry == nil {
		return logicalcluster.Unknown, 0, nil
	}
	return logicalcluster.ID(entry.Value), len(entry.Value), nil
})

// Step is how far one shard can follow a path.
type Step struct {
	// ID is logicalcluster.Unknown if the path leads nowhere.
	ID logicalcluster.ID `json:"id"`
	// Rest, unless it is empty, is for the shard of ID to follow from there.
	Rest string `json:"rest,omitempty"`
	// Relocation is that of ID, which the member who asks may not have heard of yet.
	Relocation placement.Relocation `json:"relocation,omitzero"`
}

// Follow reads only this shard's keys, for a path that logicalcluster.ParsePath accepts.
// A bare id is returned as it is, whether or not such a cluster exists.
func (d *Directory) Follow(r *kv.Reader, path logicalcluster.Path) (Step, error) {
	start, rest := path.Split()
	if rest == "" {
		return Step{ID: start}, nil
	}
	base := path[:len(path)-len(rest)-1]
	if start != logicalcluster.Root && d.placement.Owns(start) {
		info, err := d.Get(r, start)
		if err != nil || info == nil {
			return Step{ID: logicalcluster.Unknown}, err
		}
		base = info.Path
	}
	whole := base.Join(rest)
	for prefix := whole; ; prefix, _ = prefix.Parent() {
		id := start
		if prefix != base {
			var err error
			if id, err = paths.Get(r, PathKey(prefix)); err != nil || d.peers.Alone() {
				return Step{ID: id}, err
			}
		}
		switch rest := strings.TrimPrefix(string(whole[len(prefix):]), ":"); {
		case id == logicalcluster.Unknown:
		case rest != "" && d.placement.Owns(id):
			return Step{ID: logicalcluster.Unknown}, nil // each of its children has a key here
		default:
			return Step{ID: id, Rest: rest}, nil
		}
	}
}

// Resolve returns the id to which a path leads, or logicalcluster.Unknown. It asks other shards if it must.
// The path may be any text, such as a reference in an object that has yet to be validated.
func (d *Directory) Resolve(r *kv.Reader, path logicalcluster.Path) (logicalcluster.ID, error) {
	if _, err := logicalcluster.ParsePath(string(path)); err != nil {
		return logicalcluster.Unknown, nil //nolint:nilerr // What is no path leads nowhere.
	}
	step, err := d.Follow(r, path)
	if err != nil || step.Rest == "" {
		return step.ID, err
	}
	found, err := d.Locator.Locate(r.Context(), path, step)
	return found.ID, err
}

// Find returns the cluster to which a reference leads, or nil. An empty reference means here.
func (d *Directory) Find(r *kv.Reader, here logicalcluster.ID, reference string) (*Info, error) {
	if reference == "" {
		return d.Get(r, here)
	}
	id, err := d.Resolve(r, logicalcluster.Path(reference))
	if err != nil {
		return nil, err
	}
	return d.Get(r, id)
}
