package fsck

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/coppice-dev/coppice/internal/kinds/kube/serviceaccount"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/accessapi"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/move"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// shape is how many segments the keys below a prefix have.
type shape struct {
	prefix      kv.Prefix
	least, most int
}

const many = kv.MaxKeyBytes

var shapes = []shape{
	{kv.Objects, 5, 6}, {kv.Paths, 1, 1}, {kv.Exports, 3, 3}, {kv.Schemas, 4, 4},
	{kv.Work, 2, many}, {kv.ReplicationSets, 3, 3}, {kv.Copies, 5, many}, {kv.Meta.In("holds"), 1, 1}, {kv.Replicas, 1, 1},
	{kv.Unportable, 1, many}, {kv.Epochs, 1, 1},
	{workspace.Protections, 2, 2},
	{accessapi.Index, 2, 2}, {kv.Hidden, 1, 1}, {kv.Relocations, 1, 1}, {move.Records, 1, 1}, {serviceaccount.FormerIssuers, 1, 1},
	{kv.Indexes.In("staged"), 4, 4}, {deletedIndex, 4, 4}, {kv.Indexes.In("deleted-at"), 5, 5}, {kv.Deleted, 5, many},
	{bindingIndex, 5, 5}, {sliceIndex, 4, 4}, {consumedIndex, 2, 2}, {reachIndex, 3, 3}, {linkIndex, 3, 3}, {conflictIndex, 3, 3},
	{typeIndex, 3, 3}, {tenantIndex, 2, 2}, {manifestIndex, 6, 7}, {ownerIndex, 8, 9},
	{eventIndex, 4, 4}, {quotaCountIndex, 1, 1}, {quotaLockIndex, 3, 3}, {placementIndex, 3, 3}, {placedIndex, 4, 4},
}

var metaNames = []string{
	"format", "leader", "head", "revision-offset", "deactivation", "forced-deletion", "service-account-key",
	"access-index", "authorities", "roster", "shard", "store-id", "admins",
	"tenants", "encryption", "settings", "surveyed",
}

// segments returns those of a key below the prefix, or nil if the key is not one of the format.
func segments(prefix kv.Prefix, key kv.Key) []string {
	for _, s := range shapes {
		if s.prefix == prefix && prefix.Contains(key) {
			if parts := prefix.Split(key); len(parts) >= s.least && len(parts) <= s.most && prefix.Key(parts...) == key {
				return parts
			}
		}
	}
	return nil
}

// each calls visit for the well-formed keys below the prefix of a shape.
func (c *checker) each(prefix kv.Prefix, visit func(key kv.Key, parts []string)) {
	for _, key := range c.below(prefix) {
		if parts := segments(prefix, key); parts != nil {
			visit(key, parts)
		}
	}
}

// gather returns an error for a value that cannot be read.
func (c *checker) gather(ctx context.Context, entry *kv.Entry) error {
	key := entry.Key
	if kv.Meta.Contains(key) && slices.Contains(metaNames, string(key[len(kv.Meta):])) {
		return c.gatherMeta(entry)
	}
	i := slices.IndexFunc(shapes, func(s shape) bool { return s.prefix.Contains(key) })
	var parts []string
	if i >= 0 {
		parts = segments(shapes[i].prefix, key)
	}
	if parts == nil {
		c.report(Unknown, key, "storage format %d has no such key", kv.Format)
		return nil
	}
	switch shapes[i].prefix {
	case kv.Objects:
		return c.gatherObject(ctx, entry)
	case kv.Exports:
		return c.gatherRecord(exportName(parts), entry.Value)
	case kv.Relocations:
		where, err := placement.Parse(entry)
		c.values[key] = where.Shard
		return err
	case kv.Schemas, reachIndex, move.Records, serviceaccount.FormerIssuers, deletedIndex:
		return requireJSON(entry.Value)
	case kv.Paths, consumedIndex, quotaCountIndex:
		c.values[key] = string(entry.Value)
	case kv.Copies, kv.Deleted:
		original := &kv.Entry{Value: entry.Value}
		original.Key, _ = kv.Original(key)
		if segments(kv.Objects, original.Key) != nil {
			_, err := c.open(ctx, original)
			return err
		}
	case kv.Work:
		c.Jobs++
		if slices.Contains([]string{"export", "import", "retire"}, parts[0]) {
			c.unsettled[[2]string(parts[len(parts)-2:])] = true
		}
		return c.versions.gatherJob(parts[0], entry.Value)
	}
	return nil
}

func (c *checker) gatherMeta(entry *kv.Entry) error {
	switch entry.Key {
	case kv.Meta.Key("roster"):
		memberList, err := rpc.ParseMemberList(entry.Value)
		if err == nil {
			c.memberList = memberList
		}
		return err
	case kv.Meta.Key("shard"):
		var shardIdentity struct{ Name string }
		err := json.Unmarshal(entry.Value, &shardIdentity)
		c.shard = shardIdentity.Name
		return err
	case kv.Meta.Key("admins"), kv.Meta.Key("encryption"), kv.Meta.Key("settings"):
		return requireJSON(entry.Value)
	}
	return nil
}

func requireJSON(value []byte) error {
	if !json.Valid(value) {
		return errors.New("it is not JSON")
	}
	return nil
}

func (c *checker) checkCopies() {
	c.each(kv.Copies, func(key kv.Key, parts []string) {
		if unit := kv.ReplicationSets.Key(parts[:3]...); !c.has(unit) {
			c.report(Orphaned, key, "its unit %s does not exist", unit)
		}
	})
}
