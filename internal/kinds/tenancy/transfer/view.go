package transfer

import (
	"context"
	"errors"
	"slices"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// View is a workspace as this shard's store had it at one revision, whoever owns it.
type View struct {
	ID       logicalcluster.ID
	Revision int64
	// Cluster is the entry of its LogicalCluster. It is nil if there is none, as in a copy that is being staged.
	Cluster *kv.Entry
	// Resources are the others of which it has objects. Bindings come last, since they say where the objects of others lie.
	Resources []object.Resource

	transfers *Transfers
	reader    *kv.Reader
}

// View takes zero for the present revision.
func (t *Transfers) View(r *kv.Reader, id logicalcluster.ID, revision int64) (*View, error) {
	r = r.WithoutRemote()
	page, err := r.Page(t.deps.Clusters.Key(id), kv.PageOptions{Revision: revision})
	if err != nil {
		return nil, err
	}
	v := &View{ID: id, Revision: page.Revision, transfers: t, reader: r}
	if len(page.Entries) > 0 {
		v.Cluster = &page.Entries[0]
	}
	owned, errOwned := v.ownedResources()
	staged, errStaged := v.stagedResources()
	if err := errors.Join(errOwned, errStaged); err != nil {
		return nil, err
	}
	bindings, all := t.deps.Exports.Bindings.Resource, slices.Concat(owned, staged)
	for _, entry := range t.deps.Catalog.BuiltIn() {
		if entry.Stage != catalog.Never && entry.Resource != bindings {
			all = append(all, entry.Resource)
		}
	}
	var prefixes []kv.Prefix
	for _, resource := range all {
		prefixes = append(prefixes, resource.In(id, ""))
	}
	slices.Sort(prefixes)
	occupied, err := r.Occupied(append(slices.Compact(prefixes), bindings.In(id, "")), v.Revision)
	for _, prefix := range occupied {
		resource, _, _ := object.PlaceOf(prefix)
		v.Resources = append(v.Resources, resource)
	}
	return v, err
}

// ownedResources does not ask the catalog, which knows only the present.
func (v *View) ownedResources() (resources []object.Resource, _ error) {
	deps, ctx := &v.transfers.deps, v.reader.Context()
	lc, err := deps.Clusters.Store.Decode(ctx, v.Cluster)
	if lc == nil {
		return nil, err
	}
	info, err := directory.Describe(lc)
	if err != nil {
		return nil, err
	}
	identities := map[string]string{}
	for entry, err := range v.Scan(deps.Exports.Bindings.Resource) {
		if err != nil {
			return nil, err
		}
		binding, err := deps.Objects.OpenAsStored(ctx, entry)
		if err != nil {
			return nil, err
		}
		meta, err := binding.Meta()
		if err != nil {
			return nil, err
		}
		identities[binding.Name] = apiexport.PinnedIdentity(meta)
	}
	for name, owner := range info.Owners {
		if owner.CRD {
			resources = append(resources, object.Local(name.Group, name.Resource))
		} else if identity := identities[owner.Binding]; identity != "" {
			resources = append(resources, object.Bound(name.Group, name.Resource, identity))
		}
	}
	return resources, nil
}

func (v *View) stagedResources() (resources []object.Resource, _ error) {
	for entry, err := range v.reader.ScanAt(stagedIn(v.ID), v.Revision) {
		if err != nil {
			return nil, err
		}
		resource, _, _ := object.PlaceOf(kv.Objects.In(append(stagedIn(v.ID).Split(entry.Key), string(v.ID))...))
		resources = append(resources, resource)
	}
	return resources, nil
}

// Scan yields the objects of one resource.
func (v *View) Scan(resource object.Resource) kv.Entries {
	return v.reader.ScanAt(resource.In(v.ID, ""), v.Revision)
}

func (v *View) scanAll(ranges []kv.Range) kv.Entries {
	return func(yield func(*kv.Entry, error) bool) {
		for _, within := range ranges {
			for entry, err := range v.reader.ScanAt(within, v.Revision) {
				if !yield(entry, err) || err != nil {
					return
				}
			}
		}
	}
}

// Content yields all objects but the LogicalCluster, and then the workspace's other keys.
func (v *View) Content() kv.Entries {
	var ranges []kv.Range
	for _, resource := range v.Resources {
		ranges = append(ranges, resource.In(v.ID, ""))
	}
	return v.scanAll(append(ranges, v.transfers.KeysOf(v.ID)...))
}

// Attachments yields what a shard needs beside the content:
// the published forms of the exports that the workspace has or binds, and its open jobs.
func (v *View) Attachments() (kv.Entries, error) {
	deps := &v.transfers.deps
	var ranges []kv.Range
	for entry, err := range v.scanAll([]kv.Range{deps.Exports.Exports.Resource.In(v.ID, ""), deps.Exports.Bindings.Resource.In(v.ID, "")}) {
		if err != nil {
			return nil, err
		}
		stored, err := deps.Objects.OpenAsStored(v.reader.Context(), entry)
		if err != nil {
			return nil, err
		}
		published, err := deps.Exports.PublishedFor(stored)
		if err != nil {
			return nil, err
		}
		if len(published) > 0 && !slices.Contains(ranges, published[0]) {
			ranges = append(ranges, published...)
		}
	}
	open, err := deps.Jobs.Of(v.reader, string(v.ID), v.Revision)
	for _, key := range open {
		ranges = append(ranges, key)
	}
	return v.scanAll(ranges), err
}

// Count returns the number of objects in the content. It reads no values.
func (v *View) Count() (objects int64, _ error) {
	for _, resource := range v.Resources {
		count, err := v.reader.Count(resource.In(v.ID, ""), kv.PageOptions{Revision: v.Revision})
		if err != nil {
			return 0, err
		}
		objects += count
	}
	return objects, nil
}

// DigestOf reads entries back as they are stored, and returns the digest of their objects.
func (t *Transfers) DigestOf(ctx context.Context, entries kv.Entries) (digest Digest, _ error) {
	for entry, err := range entries {
		if err != nil {
			return digest, err
		}
		item, err := itemOf(ctx, entry, t.deps.Objects.OpenAsStored)
		if err != nil {
			return digest, err
		}
		digest.Add(item)
	}
	return digest, nil
}

// Keys yields those of the keys that exist.
func (v *View) Keys(keys []kv.Key) kv.Entries {
	ranges := make([]kv.Range, len(keys))
	for i, key := range keys {
		ranges[i] = key
	}
	return v.scanAll(ranges)
}
