package cachedresource

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

type size struct{ objects, bytes int64 }

// limit bounds all cached resources of one workspace together, since another shard fetches them in one call.
var limit = size{5000, 16 << 20}

var tooLarge = fmt.Sprintf("the cached resources of a workspace can have at most %d objects and %d MiB, selected or not",
	limit.objects, limit.bytes>>20)

func (s size) exceeds(most size) bool { return s.objects > most.objects || s.bytes > most.bytes }

func measure(_ context.Context, entries []*kv.Entry) (size, int, error) {
	all := size{objects: int64(len(entries))}
	for _, entry := range entries {
		all.bytes += int64(len(entry.Value))
	}
	return all, 0, nil
}

// total returns the size of what a workspace's cached resources choose among, together with one more resource.
func (k *Kinds) total(r *kv.Reader, id logicalcluster.ID, also object.Resource) (all size, _ error) {
	shown, err := k.shownIn(r, id)
	if err != nil {
		return all, err
	}
	shown[also] = nil
	for where := range shown {
		one, err := k.sizes.Get(r, where.In(id, ""))
		if err != nil {
			return all, err
		}
		all.objects, all.bytes = all.objects+one.objects, all.bytes+one.bytes
	}
	return all, nil
}

// shownIn returns the selectors of a workspace's ready cached resources.
func (k *Kinds) shownIn(r *kv.Reader, id logicalcluster.ID) (map[object.Resource]labels.Selector, error) {
	all, err := k.allResources.Get(r, Resource.In(id, ""))
	if err != nil {
		return nil, err
	}
	shown := map[object.Resource]labels.Selector{}
	for _, cached := range all {
		originals, err := k.shownBy(r, id, cached)
		if originals != nil {
			shown[originals.Resource(cached.Spec.GroupResource())], err = labels.Parse(originals.Selector)
		}
		if err != nil {
			return nil, err
		}
	}
	return shown, nil
}

// refuseGrowth holds a client's write of an object of a cached resource to the limit.
func (k *Kinds) refuseGrowth(r *kv.Reader, change object.Change) error {
	if !change.Origin.Client || change.New == nil || change.Namespace != "" {
		return nil
	}
	added := size{1, int64(len(change.New.Data))}
	if change.Old != nil {
		added = size{0, added.bytes - int64(len(change.Old.Data))}
	}
	meta, err := change.New.Meta()
	if err != nil || added.bytes <= 0 || object.Terminating(meta) {
		return err
	}
	total, err := k.total(r.WithoutPreconditions(), change.Cluster, change.Resource)
	if err == nil && (size{total.objects + added.objects, total.bytes + added.bytes}).exceeds(limit) {
		return apierrors.NewForbidden(change.Resource.GroupResource(), change.Name, errors.New(tooLarge))
	}
	return err
}

// Originals returns where the objects of a replication set lie.
func (k *Kinds) Originals(r *kv.Reader, set replication.Set) (ranges []kv.Range, _ error) {
	shown, err := k.shownIn(r, set.Cluster)
	var prefixes []kv.Prefix
	for where := range shown {
		prefixes = append(prefixes, where.In(set.Cluster, ""))
	}
	for _, prefix := range slices.Sorted(slices.Values(prefixes)) { // the set's version depends on the order
		ranges = append(ranges, prefix)
	}
	return ranges, err
}

// Chooser tells which of those are copied. What no selector chooses stays on its shard.
func (k *Kinds) Chooser(r *kv.Reader, set replication.Set) (func(*object.Stored) (bool, error), error) {
	shown, err := k.shownIn(r, set.Cluster)
	return func(stored *object.Stored) (bool, error) {
		if shown[stored.Resource] == nil {
			return false, nil
		}
		return chooses(shown[stored.Resource], stored)
	}, err
}
