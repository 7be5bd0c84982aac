package apiexport

import (
	"slices"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"bytes"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/versions"
	"github.com/coppice-dev/coppice/internal/resources/gc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// A list across consumers would fill the cache with two entries for each, and at some size lose them before the
// next list. This file gives the same answers as Serves and Grants for a whole page, from the store as it is now.

// present returns the store's revision, or zero if bindings may have gone without the hooks on which this file relies.
func present(r *kv.Reader) (int64, error) {
	forced, err := r.PageKeys(gc.ForcedDeletionKey, kv.PageOptions{})
	if err != nil || len(forced.Entries) > 0 {
		return 0, err
	}
	return forced.Revision, nil
}

// clustersOf returns those that have an object in a page.
func clustersOf(page *kv.Page) (clusters []logicalcluster.ID) {
	for i := range page.Entries {
		_, id, _ := object.PlaceOf(page.Entries[i].Key)
		clusters = append(clusters, id)
	}
	return slices.Compact(clusters)
}

// UnsureTags returns the workspaces in which an export tag in a page of a bound resource may not be that of the live binding.
// Those are the ones whose objects a job is rewriting, or has been since the page was read. A binding goes only after its objects.
func (p *Provided) UnsureTags(r *kv.Reader, page *kv.Page) (map[logicalcluster.ID]bool, error) {
	now, err := present(r)
	if err != nil {
		return nil, err
	}
	unsure := map[logicalcluster.ID]bool{}
	if now == 0 {
		for _, id := range clustersOf(page) {
			unsure[id] = true
		}
		return unsure, nil
	}
	for _, kind := range []jobs.Kind{p.kinds.labelling, p.kinds.announcing, p.kinds.awaitingRoom} {
		if err := addWithJobs(unsure, r, kind, page, now); err != nil {
			return nil, err
		}
	}
	if now == page.Revision {
		return unsure, nil
	}
	return unsure, addWithChanges(unsure, r, page, now)
}

// addWithJobs adds the page's workspaces that have an open job of a kind.
func addWithJobs(found map[logicalcluster.ID]bool, r *kv.Reader, kind jobs.Kind, page *kv.Page, now int64) error {
	all := kind.Below()
	if open, err := r.Occupied([]kv.Prefix{all}, now); err != nil || len(open) == 0 {
		return err
	}
	var prefixes []kv.Prefix
	for _, id := range clustersOf(page) {
		prefixes = append(prefixes, kind.Below(string(id)))
	}
	open, err := r.Occupied(prefixes, now)
	for _, prefix := range open {
		found[logicalcluster.ID(all.Split(kv.Key(prefix))[0])] = true
	}
	return err
}

// addWithChanges adds the workspaces in which one of the page's objects has been written or deleted since.
func addWithChanges(found map[logicalcluster.ID]bool, r *kv.Reader, page *kv.Page, now int64) error {
	const newKeys = 64 // beyond which the page's last objects count as changed
	first := page.Entries[0].Key
	resource, _, _ := object.PlaceOf(first)
	current, err := r.PageKeys(resource.All(), kv.PageOptions{From: first, Revision: now, Limit: int64(len(page.Entries)) + newKeys})
	if err != nil {
		return err
	}
	rest := current.Entries
	for i := range page.Entries {
		entry := &page.Entries[i]
		for len(rest) > 0 && rest[0].Key < entry.Key {
			rest = rest[1:]
		}
		if len(rest) == 0 || rest[0].Key != entry.Key || rest[0].Revision != entry.Revision {
			_, id, _ := object.PlaceOf(entry.Key)
			found[id] = true
		}
	}
	return nil
}

// GrantsIn is Grants for all the workspaces that have an object in a page. It returns nil if each has to be asked by itself.
func (p *Provided) GrantsIn(r *kv.Reader, page *kv.Page, subject Subject, verb string) (map[logicalcluster.ID][]Grant, error) {
	now, err := present(r)
	if err != nil || now == 0 {
		return nil, err
	}
	keys, err := p.bindingKeys(r, clustersOf(page), now)
	if err != nil {
		return nil, err
	}
	grants, known := make(map[logicalcluster.ID][]Grant, len(keys)), map[claimsText][]Grant{}
	for len(keys) > 0 {
		entries, err := r.GetSome(keys, now)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			stored, err := p.kinds.deps.Objects.Open(r.Context(), entry)
			if err != nil {
				return nil, err
			} else if stored == nil {
				continue
			}
			own, err := p.grantsOfStored(stored, subject, verb, known)
			if err != nil {
				return nil, err
			}
			if earlier := grants[stored.Cluster]; earlier != nil {
				own = slices.Concat(earlier, own)
			}
			grants[stored.Cluster] = own
		}
		keys = keys[len(entries):]
	}
	return grants, nil
}

// bindingKeys returns those of the workspaces' bindings to the export.
func (p *Provided) bindingKeys(r *kv.Reader, clusters []logicalcluster.ID, revision int64) ([]kv.Key, error) {
	index, prefixes := p.Consumers(), make([]kv.Prefix, len(clusters))
	for i, id := range clusters {
		prefixes[i] = index.In(string(id))
	}
	keys, err := r.KeysBelow(prefixes, revision)
	for i, key := range keys {
		segments := index.Split(key)
		keys[i] = p.kinds.Bindings.Key(logicalcluster.ID(segments[0]), "", segments[1])
	}
	return keys, err
}

// claimsText is all that grantsOf reads of a binding without resourceSelectors. Most of an export's bindings have the same.
type claimsText struct{ applied, requested string }

// grantsOfStored decodes only a binding whose claims are not among the known ones.
func (p *Provided) grantsOfStored(stored *object.Stored, subject Subject, verb string, known map[claimsText][]Grant) ([]Grant, error) {
	const mostKnown = 64
	var status struct {
		Applied   jsontext.Value `json:"appliedPermissionClaims"`
		Requested jsontext.Value `json:"exportPermissionClaims"`
	}
	usual := !bytes.Contains(stored.Data, []byte(versions.SelectorsAnnotation)) &&
		jsonv2.Unmarshal(stored.Member("status"), &status, jsontext.AllowDuplicateNames(true)) == nil
	text := claimsText{string(status.Applied), string(status.Requested)}
	if grants, ok := known[text]; ok && usual {
		return grants, nil
	}
	binding, err := p.kinds.Bindings.Open(stored)
	if err != nil {
		return nil, err
	}
	grants := p.allowing(p.kinds.grantsOf(binding), subject, verb)
	if usual && len(known) < mostKnown {
		known[text] = grants
	}
	return grants, nil
}
