package apiexport

import (
	"bytes"

	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/versions"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Provided is one export, by its workspace, name and identity, as its provider
// sees it. It holds no state: each answer comes from the live bindings.
type Provided struct {
	kinds      *Kinds
	ref        exportRef
	digest     string
	claimLabel string
	// asked holds the resourceSelectors of the export's claims. Most have none.
	asked map[Subject]versions.Named
}

// Provided returns nil if there is no such export, or it has no identity yet.
func (s *Kinds) Provided(r *kv.Reader, id logicalcluster.ID, name string) (*Provided, error) {
	export, err := s.Export(r, id, name)
	if err != nil || export == nil || export.Status.IdentityHash == "" {
		return nil, err
	}
	digest := exportDigest(id, name)
	return &Provided{s, exportRef{export.Status.IdentityHash, id, name}, digest, claimLabelOf(digest), s.askedBy(export)}, nil
}

func (s *Kinds) askedBy(export *apis.APIExport) (asked map[Subject]versions.Named) {
	for i := range export.Spec.PermissionClaims {
		claim := &export.Spec.PermissionClaims[i]
		named, readable := versions.NamedBy(export, claim)
		if !readable {
			named = versions.Named{{}} // names nothing
		}
		if len(named) > 0 {
			if asked == nil {
				asked = map[Subject]versions.Named{}
			}
			subject, _ := s.SubjectOf(claim)
			asked[subject] = append(asked[subject], named...)
		}
	}
	return asked
}

// APIs are what an export lists and claims at one moment. They are shared: do not modify them.
type APIs struct {
	// Entries are the resources that it lists.
	Entries []*catalog.Entry
	Claims  []apis.PermissionClaim
}

// APIs returns nil unless the export is published.
func (p *Provided) APIs(r *kv.Reader) (*APIs, error) {
	published, err := p.kinds.published.Get(r, p.ref.key())
	if err != nil || published == nil || published.Withdrawn {
		return nil, err
	}
	return &published.apis, nil
}

// Source is the key whose changes are those of the APIs.
func (p *Provided) Source() kv.Key { return p.ref.key() }

// Consumers is the index of the export's bindings. Its next segment is their workspace.
func (p *Provided) Consumers() kv.Prefix { return p.ref.consumers() }

// ConsumerOf returns the export that a stored binding points at, and the binding's key among its Consumers.
func ConsumerOf(id logicalcluster.ID, binding *apis.APIBinding) (provider logicalcluster.ID, export string, key kv.Key) {
	pin := pinOf(binding)
	return pin.cluster, pin.name, indexKey(id, binding)
}

// IsBoundIn reports whether a workspace has a binding to the export.
func (p *Provided) IsBoundIn(r *kv.Reader, id logicalcluster.ID) (bool, error) {
	return p.kinds.occupied.Get(r, p.Consumers().In(string(id)))
}

// Serves reports whether a workspace has the resource through this very export.
func (p *Provided) Serves(r *kv.Reader, id logicalcluster.ID, resource schema.GroupResource) (bool, error) {
	return p.kinds.serves(r, p.ref, id, resource)
}

func (s *Kinds) serves(r *kv.Reader, ref exportRef, id logicalcluster.ID, resource schema.GroupResource) (bool, error) {
	info, err := s.deps.Clusters.Get(r, id)
	if err != nil || info == nil || info.Owners[resource].Binding == "" {
		return false, err
	}
	binding, err := s.binding(r, id, info.Owners[resource].Binding)
	return binding != nil && binding.pin == ref, err
}

// Grants returns the claims on a subject that a workspace has accepted with the verb.
func (p *Provided) Grants(r *kv.Reader, id logicalcluster.ID, subject Subject, verb string) (grants []Grant, _ error) {
	info, err := p.kinds.deps.Clusters.Get(r, id)
	if err != nil || info == nil {
		return nil, err
	}
	for _, name := range info.Claimants[subject.Name] {
		binding, err := p.kinds.binding(r, id, name)
		if err != nil {
			return nil, err
		}
		if binding != nil && binding.pin == p.ref {
			grants = append(grants, p.allowing(binding.grants, subject, verb)...)
		}
	}
	return grants, nil
}

// AllGrants is Grants for any verb. One that has several is returned several times.
func (p *Provided) AllGrants(r *kv.Reader, id logicalcluster.ID, subject Subject) (all []Grant, _ error) {
	for _, verb := range roleVerbs {
		grants, err := p.Grants(r, id, subject, verb)
		if err != nil {
			return nil, err
		}
		all = append(all, grants...)
	}
	return all, nil
}

// allowing returns those of a binding's grants that allow the verb on the subject.
func (p *Provided) allowing(all []Grant, subject Subject, verb string) (grants []Grant) {
	for _, grant := range all {
		grant.asked = p.asked[subject]
		if grant.Subject == subject && grant.Allows(verb) && !grant.void() {
			grants = append(grants, grant)
		}
	}
	return grants
}

// Tagged reports whether an object of a bound resource was written under this export.
func (p *Provided) Tagged(stored *object.Stored) bool { return stored.Export == exportTagOf(p.digest) }

// Labelled reports whether an object was written under the export's claim on the subject.
func (p *Provided) Labelled(subject Subject, stored *object.Stored) (bool, error) {
	// A watch across the shard meets everyone's objects, and most need not be decoded.
	if !bytes.Contains(stored.Data, []byte(p.digest)) {
		return false, nil
	}
	meta, err := stored.Meta()
	return err == nil && meta.Labels[p.claimLabel] != "" && p.asked[subject].Covers(meta), err
}

// Relabelling reports whether an object may be about to get another tag or other labels, or has been written since it was read.
func (p *Provided) Relabelling(r *kv.Reader, stored *object.Stored) (bool, error) {
	id := string(stored.Cluster)
	if jobs, err := r.Occupied([]kv.Prefix{p.kinds.labelling.Below(id), p.kinds.announcing.Below(id)}, 0); err != nil || len(jobs) > 0 {
		return err == nil, err
	}
	now, err := r.Get(stored.Key())
	return err == nil && (now == nil || now.Revision != stored.Revision), err
}

// IsOwnBinding reports whether a stored APIBinding points at the export.
func (p *Provided) IsOwnBinding(stored *object.Stored) (bool, error) {
	if !bytes.Contains(stored.Data, []byte(p.digest)) {
		return false, nil
	}
	meta, err := stored.Meta()
	return err == nil && meta.Labels[exportLabel] == p.digest && meta.Annotations[identityAnnotation] == p.ref.identity, err
}
