package replication

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// awaitFor is how long a call waits for a change before it answers that there is none.
const awaitFor = 30 * time.Second

// held is a set with the version that a member has of it.
type held struct {
	Set
	Version string `json:"version,omitempty"`
}

// content is a set as its owner has it. Items are left out if the caller has that version.
type content struct {
	Version string `json:"version"`
	Items   []item `json:"items,omitempty"`
}

// item is a key with either an object, decrypted, or a plain value.
type item struct {
	Key    kv.Key        `json:"key"`
	Object *object.Value `json:"object,omitempty"`
	Value  []byte        `json:"value,omitempty"`
}

var (
	fetchMethod = rpc.Method[held, content]{Name: "fetch", ForProxies: true}
	// awaitMethod answers with the sets of which the caller's version is not the owner's, as soon as there are any.
	awaitMethod = rpc.Method[[]held, []Set]{Name: "await", ForProxies: true}
)

func (c *Replicator) serve() {
	sum := func(_ context.Context, entries []*kv.Entry) (string, int, error) {
		var all strings.Builder
		for _, entry := range entries {
			if entry != nil {
				all.WriteString(string(entry.Key) + "\n" + kv.Hash(string(entry.Value)))
			}
		}
		return kv.Hash(all.String()), 0, nil
	}
	c.sums = kv.NewPrefixProjection(sum)
	c.keySums = kv.NewKeyProjection(func(ctx context.Context, entry *kv.Entry) (string, int, error) {
		return sum(ctx, []*kv.Entry{entry})
	})
	fetchMethod.Serve(c.peers, c.answerFetch)
	awaitMethod.Serve(c.peers, c.answerAwait)
}

// rangesOf returns the keys of one of this shard's sets.
func (c *Replicator) rangesOf(r *kv.Reader, from joinfile.ID, set Set) (ranges []kv.Range, _ error) {
	kind, known := c.kinds[set.Kind]
	switch {
	case !known || (from.Role != joinfile.Shard && set != MemberListSet):
		return nil, rpc.Refusal("a %s cannot read replication sets of the kind %.100q", from.Role, set.Kind)
	case !c.placement.Owns(set.Cluster) || set.Cluster.IsSystem():
		return nil, fmt.Errorf("the workspace %.100q is not on this shard", set.Cluster)
	}
	for _, resource := range kind.Resources {
		if kind.Named {
			ranges = append(ranges, resource.Ref(set.Cluster, "", set.Name).Key())
		} else {
			ranges = append(ranges, resource.In(set.Cluster, ""))
		}
	}
	for _, resource := range kind.System {
		ranges = append(ranges, resource.In(logicalcluster.SystemAdmin, ""))
	}
	for _, more := range kind.More {
		further, err := more(r, set)
		if err != nil {
			return nil, err
		}
		ranges = append(ranges, further...)
	}
	return ranges, nil
}

// versionOf is a hash of the content, so it means the same after a restore. It costs no read while nothing changes.
func (c *Replicator) versionOf(r *kv.Reader, ranges []kv.Range) (version string, err error) {
	for _, within := range ranges {
		var sum string
		switch within := within.(type) {
		case kv.Key:
			sum, err = c.keySums.Get(r, within)
		case kv.Prefix:
			sum, err = c.sums.Get(r, within)
		}
		if err != nil {
			return "", err
		}
		version = kv.Hash(version + sum)
	}
	return version, nil
}

func (c *Replicator) answerFetch(ctx context.Context, from joinfile.ID, have held) (content, error) {
	r := c.db.Read(ctx)
	for {
		ranges, err := c.rangesOf(r, from, have.Set)
		if err != nil {
			return content{}, err
		}
		version, err := c.versionOf(r, ranges)
		if err != nil || version == have.Version {
			return content{Version: version}, err
		}
		items, err := c.itemsOf(r, have.Set, ranges)
		if err == nil {
			err = c.db.Sync(ctx)
		}
		if err != nil {
			return content{}, err
		}
		// Items of another version would stay, should the set return to this one.
		if after, err := c.versionOf(r, ranges); err != nil || after == version {
			return content{version, items}, err
		}
	}
}

func (c *Replicator) itemsOf(r *kv.Reader, set Set, ranges []kv.Range) (items []item, err error) {
	chooses := func(*object.Stored) (bool, error) { return true, nil }
	if chooser := c.kinds[set.Kind].Chooser; chooser != nil {
		if chooses, err = chooser(r, set); err != nil {
			return nil, err
		}
	}
	for _, within := range ranges {
		page, err := r.Page(within, kv.PageOptions{})
		if err != nil {
			return nil, err
		}
		for i := range page.Entries {
			entry := &page.Entries[i]
			if err := entry.Err(); err != nil {
				return nil, err
			}
			if !kv.Objects.Contains(entry.Key) {
				items = append(items, item{Key: entry.Key, Value: entry.Value})
				continue
			}
			stored, err := c.objects.Open(r.Context(), entry)
			if err != nil {
				return nil, err
			}
			if chosen, err := chooses(stored); err != nil {
				return nil, err
			} else if chosen {
				items = append(items, item{Key: entry.Key, Object: &stored.Value})
			}
		}
	}
	return items, nil
}

func (c *Replicator) answerAwait(ctx context.Context, from joinfile.ID, have []held) (changed []Set, _ error) {
	db := c.db
	r, since := db.Read(ctx), db.Revision()
	var all []kv.Range
	for _, one := range have {
		var version string
		ranges, err := c.rangesOf(r, from, one.Set)
		if err == nil {
			version, err = c.versionOf(r, ranges)
		}
		if errors.Is(err, kv.ErrUnavailable) {
			return nil, err
		}
		// The fetch of a set that cannot be read says why, and fails alone.
		all = append(append(all, ranges...), placement.Key(one.Cluster))
		if err != nil || version != one.Version {
			changed = append(changed, one.Set)
		}
	}
	if len(changed) > 0 {
		return changed, nil
	}
	// After a change the answer names nothing, and the caller's next call finds it.
	ctx, wake := context.WithTimeout(ctx, awaitFor)
	defer wake()
	cancel, err := db.OnChange(since, all, func(*kv.Event) { wake() })
	if err != nil {
		return nil, err
	}
	defer cancel()
	select {
	case <-ctx.Done():
		return nil, nil
	case <-c.stopping:
		return nil, rpc.Outage(c.peers.Self.Name, context.Canceled)
	}
}
