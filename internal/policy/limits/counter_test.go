package limits

import (
	"testing"
	"time"

	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

const acme, shop, other logicalcluster.ID = "acme", "shop", "other"

func created(key kv.Key) kv.Event { return kv.Event{Key: key, New: &kv.Entry{Key: key}} }
func updated(key kv.Key) kv.Event {
	return kv.Event{Key: key, Old: &kv.Entry{Key: key}, New: &kv.Entry{Key: key}}
}
func deleted(key kv.Key) kv.Event { return kv.Event{Key: key, Old: &kv.Entry{Key: key}} }

func clusterKey(id logicalcluster.ID) kv.Key { return directory.Resource.Ref(id, "", "cluster").Key() }
func memberKey(tenant, id logicalcluster.ID) kv.Key {
	return directory.Members.Key(string(tenant), string(id))
}
func secretKey(id logicalcluster.ID) kv.Key {
	return object.BuiltIn("", "secrets").Ref(id, "default", "a").Key()
}

// commit is the events of one revision.
type commit = []kv.Event

func TestCountersFollowCommits(t *testing.T) {
	const dropped = -1
	db := kvtest.Open(t, kvtest.Embedded(t), kv.Options{})
	// Each case starts with the tenant acme, its member shop, and another tenant.
	start := []commit{
		{created(clusterKey(acme))}, {created(memberKey(acme, shop)), created(clusterKey(shop))}, {created(clusterKey(other))},
	}
	for name, c := range map[string]struct {
		commits     []commit
		acme, other int64
	}{
		"new tenants have nothing":    {},
		"a member's objects count":    {[]commit{{created(secretKey(acme))}, {created(secretKey(shop))}}, 2, 0},
		"another tenant's do not":     {[]commit{{created(secretKey(other))}}, 0, 1},
		"an update adds no object":    {[]commit{{created(secretKey(shop))}, {updated(secretKey(shop))}}, 1, 0},
		"a deletion gives room back":  {[]commit{{created(secretKey(shop))}, {deleted(secretKey(shop))}}, 0, 0},
		"an index key is no object":   {[]commit{{created(ownerIndex.Key(string(shop), "a"))}}, 0, 0},
		"a deleted tenant is dropped": {[]commit{{deleted(clusterKey(other))}}, 0, dropped},
		"a deleted member is let go": {
			[]commit{{deleted(clusterKey(shop)), deleted(memberKey(acme, shop))}, {created(secretKey(shop))}}, 0, 0,
		},
		"a move has both measured anew": {
			[]commit{{deleted(memberKey(acme, shop)), created(memberKey(other, shop)), updated(clusterKey(shop))}}, dropped, dropped,
		},
	} {
		all := &counters{db: db, keepFor: time.Hour}
		for i, events := range append(start, c.commits...) {
			for _, event := range events {
				event.Revision = int64(i + 1)
				all.follow(&event)
			}
		}
		for tenant, want := range map[logicalcluster.ID]int64{acme: c.acme, other: c.other} {
			got := int64(dropped)
			if found := all.find(scope{tenant, true}); found != nil {
				got = found.used[Objects]
			}
			if got != want {
				t.Errorf("%s: %s has %d objects, want %d", name, tenant, got, want)
			}
		}
	}
}

func TestEachChangeAroundAMeasurementCountsOnce(t *testing.T) {
	one, c := usage{Objects: 1}, &counter{pending: &measurement{}}
	c.apply(change{9, one})  // The measurement will see this one,
	c.apply(change{11, one}) // but not this.
	c.settle(usage{Objects: 100}, 10)
	c.apply(change{10, one}) // This arrives late, and has been seen.
	c.apply(change{12, one})
	if c.used[Objects] != 102 {
		t.Errorf("counted %d objects, want 102", c.used[Objects])
	}
}

func TestOnlyACounterInUseSurvivesTwoRotations(t *testing.T) {
	all := &counters{db: kvtest.Open(t, kvtest.Embedded(t), kv.Options{}), keepFor: time.Hour}
	used, unused := &counter{scope: scope{acme, true}}, &counter{scope: scope{other, true}}
	all.keep(used)
	all.keep(unused)
	all.addMember(unused, shop)
	all.age()
	all.keep(used)
	all.age()
	if all.find(used.scope) != used || all.find(unused.scope) != nil || all.memberOf[shop] != nil {
		t.Errorf("kept the counters %v and the members %v", all.old, all.memberOf)
	}
}

func TestWhenOtherShardsAreAsked(t *testing.T) {
	now := time.Unix(1000, 0)
	heard := func(ago time.Duration) remoteUsage {
		return remoteUsage{reports: map[string]shardUsage{}, asked: now.Add(-ago), answered: now.Add(-ago)}
	}
	slow, asking := heard(time.Minute), heard(time.Minute)
	slow.slow, asking.asking = true, make(chan struct{})
	for name, c := range map[string]struct {
		known                  remoteUsage
		alone, near, ask, wait bool
	}{
		"all is on this shard":          {alone: true, near: true},
		"the first write":               {ask: true, wait: true},
		"fresh reports":                 {known: heard(reportAge)},
		"fresh reports, near a limit":   {known: heard(0), near: true, ask: true, wait: true},
		"ageing reports are renewed":    {known: heard(2 * reportAge), ask: true},
		"old reports are not used":      {known: heard(4 * reportAge), ask: true, wait: true},
		"a round is shared":             {known: asking, wait: true},
		"nobody waits for a slow shard": {known: slow, near: true, ask: true},
	} {
		ask, wait := c.known.plan(now, !c.alone, c.near)
		if ask != c.ask || (wait != nil) != c.wait {
			t.Errorf("%s: ask is %t and wait is %t", name, ask, wait != nil)
		}
	}
}
