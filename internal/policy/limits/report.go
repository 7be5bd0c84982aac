package limits

import (
	"context"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Usage returns the limits that hold in a workspace for others than the server's admins, with what is used of each.
func (e *Enforcer) Usage(ctx context.Context, in *directory.Info) (*report.Usage, error) {
	found, err := e.counters.get(ctx, scope{in.Tenant, true})
	if err != nil {
		return nil, err
	}
	tenant, err := e.tenantUsage(ctx, in.Tenant, found, true)
	if err != nil {
		return nil, err
	}
	own, err := e.counters.usage(ctx, scope{in.ID, false})
	if err != nil {
		return nil, err
	}
	all := &report.Usage{}
	add := func(kind Kind, ofTenant bool, stored usage, limit int64) {
		line := report.Limit{
			Name: described[kind].name, Counts: kind.String(), OfTenant: ofTenant, InBytes: kind == Bytes || kind == PolicyBytes,
			Limit: limit,
		}
		switch {
		case kind < Watches:
			line.Used = stored[kind]
		case ofTenant:
			line.Used = e.openWatches(scope{in.Tenant, true})
		default:
			line.Used = e.openWatches(scope{in.ID, false})
		}
		all.Limits = append(all.Limits, line)
	}
	for kind := range kinds {
		limit := e.limitOf(kind, tenant.Limits, false)
		ownLimit, set := annotations(in.Limits).limit(kind)
		if kind != PolicyBytes {
			add(kind, true, tenant.Used, limit)
		}
		if set && in.ID != in.Tenant {
			add(kind, false, own, ownLimit)
		} else if kind == PolicyBytes {
			add(kind, false, own, limit)
		}
	}
	return all, nil
}

func (e *Enforcer) openWatches(of scope) int64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.watches[watchGroup{scope: of}]
}

// Watches returns the open watches of each tenant that has any in this process.
func (e *Enforcer) Watches() map[string]int64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	all := map[string]int64{}
	for group, count := range e.watches {
		if group.tenant {
			all[string(group.id)] = count
		}
	}
	return all
}

// MeasureAll returns the bytes and the objects of every tenant on this shard. It reads all that they store, a page at a time.
// The counters cannot tell, since they know only the tenants that have lately written.
func MeasureAll(r *kv.Reader) ([]report.Tenant, error) {
	type held struct{ bytes, objects int64 }
	byID := map[logicalcluster.ID]*held{}
	add := func(id logicalcluster.ID, bytes, objects int64) {
		sum := byID[id]
		if sum == nil {
			sum = &held{}
			byID[detached(id)] = sum
		}
		sum.bytes, sum.objects = sum.bytes+bytes, sum.objects+objects
	}
	for _, within := range counted {
		err := visitAll(r, within, func(entry *kv.Entry) {
			resource, id := placeOf(entry.Key)
			// The schemas of a provider that has no objects here are copies too.
			_, isCopy := r.DB().IsHidden(string(id))
			if isCopy = isCopy || (within == kv.Schemas && byID[id] == nil); !isCopy || within == kv.Deleted {
				one := weighEntry(resource, entry)
				add(id, one[Bytes], one[Objects])
			}
		})
		if err != nil {
			return nil, err
		}
	}
	err := visitAll(r, directory.Members, func(entry *kv.Entry) {
		segments := directory.Members.Split(entry.Key)
		if member := logicalcluster.ID(segments[1]); byID[member] != nil {
			add(logicalcluster.ID(segments[0]), byID[member].bytes, byID[member].objects)
			delete(byID, member)
		}
	})
	tenants := make([]report.Tenant, 0, len(byID))
	for id, sum := range byID {
		if !id.IsSystem() {
			tenants = append(tenants, report.Tenant{ID: string(id), Bytes: sum.bytes, Objects: sum.objects})
		}
	}
	return tenants, err
}

// visitAll keeps to no revision, which a long walk could see compacted.
func visitAll(r *kv.Reader, within kv.Range, visit func(*kv.Entry)) error {
	for options := (kv.PageOptions{Limit: 5000}); ; {
		page, err := r.Page(within, options)
		if err != nil {
			return err
		}
		for i := range page.Entries {
			visit(&page.Entries[i])
		}
		if options.From = page.Next(); options.From == "" {
			return nil
		}
	}
}
