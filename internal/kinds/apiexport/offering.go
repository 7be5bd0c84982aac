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

// Offering is one export, by its workspace, name and identity, as its provider
// sees it. It holds no state: each answer comes from the live bindings.
type Offering struct {
	sharing    *Sharing
	ref        exportRef
	digest     string
	claimLabel string
	// asked holds the resourceSelectors of the export's claims. Most have none.
	asked map[Subject]versions.Named
}

// Offering returns nil if there is no such export, or it has no identity yet.
func (s *Sharing) Offering(r *kv.Reader, id logicalcluster.ID, name string) (*Offering, error) {
	export, err := s.Export(r, id, name)
	if err != nil || export == nil || export.Status.IdentityHash == "" {
		return nil, err
	}
	digest := exportDigest(id, name)
	return &Offering{s, exportRef{export.Status.IdentityHash, id, name}, digest, claimLabelOf(digest), s.askedBy(export)}, nil
}

func (s *Sharing) askedBy(export *apis.APIExport) (asked map[Subject]versions.Named) {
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

// Terms are what an export offers and asks at one moment. They are shared: do not modify them.
type Terms struct {
	// Entries are the resources that it lists.
	Entries []*catalog.Entry
	Claims  []apis.PermissionClaim
}

// Terms returns nil unless the export is published.
func (o *Offering) Terms(r *kv.Reader) (*Terms, error) {
	record, err := o.sharing.records.Get(r, o.ref.key())
	if err != nil || record == nil || record.Withdrawn {
		return nil, err
	}
	return &record.terms, nil
}

// Source is the key whose changes are those of the Terms.
func (o *Offering) Source() kv.Key { return o.ref.key() }

// Consumers is the index of the export's bindings. Its next segment is their workspace.
func (o *Offering) Consumers() kv.Prefix { return o.ref.consumers() }

// ConsumerOf returns the export that a stored binding points at, and the binding's key among its Consumers.
func ConsumerOf(id logicalcluster.ID, binding *apis.APIBinding) (provider logicalcluster.ID, export string, key kv.Key) {
	pin := pinOf(binding)
	return pin.cluster, pin.name, indexKey(id, binding)
}

// IsBoundIn reports whether a workspace has a binding to the export.
func (o *Offering) IsBoundIn(r *kv.Reader, id logicalcluster.ID) (bool, error) {
	return o.sharing.occupied.Get(r, o.Consumers().In(string(id)))
}

// Serves reports whether a workspace has the resource through this very export.
func (o *Offering) Serves(r *kv.Reader, id logicalcluster.ID, resource schema.GroupResource) (bool, error) {
	return o.sharing.serves(r, o.ref, id, resource)
}

func (s *Sharing) serves(r *kv.Reader, ref exportRef, id logicalcluster.ID, resource schema.GroupResource) (bool, error) {
	info, err := s.env.Clusters.Get(r, id)
	if err != nil || info == nil || info.Owners[resource].Binding == "" {
		return false, err
	}
	binding, err := s.binding(r, id, info.Owners[resource].Binding)
	return binding != nil && binding.pin == ref, err
}

// Grants returns the claims on a subject that a workspace has accepted with the verb.
func (o *Offering) Grants(r *kv.Reader, id logicalcluster.ID, subject Subject, verb string) (grants []Grant, _ error) {
	info, err := o.sharing.env.Clusters.Get(r, id)
	if err != nil || info == nil {
		return nil, err
	}
	for _, name := range info.Claimants[subject.Name] {
		binding, err := o.sharing.binding(r, id, name)
		if err != nil {
			return nil, err
		}
		for i := 0; binding != nil && binding.pin == o.ref && i < len(binding.grants); i++ {
			grant := binding.grants[i]
			grant.asked = o.asked[subject]
			if grant.Subject == subject && grant.Allows(verb) && !grant.void() {
				grants = append(grants, grant)
			}
		}
	}
	return grants, nil
}

// Stamped reports whether an object of a bound resource was written under this export.
func (o *Offering) Stamped(stored *object.Stored) bool { return stored.Export == stampOf(o.digest) }

// Labelled reports whether an object was written under the export's claim on the subject.
func (o *Offering) Labelled(subject Subject, stored *object.Stored) (bool, error) {
	// A watch across the shard meets everyone's objects, and most need not be decoded.
	if !bytes.Contains(stored.Data, []byte(o.digest)) {
		return false, nil
	}
	meta, err := stored.Meta()
	return err == nil && meta.Labels[o.claimLabel] != "" && o.asked[subject].Covers(meta), err
}

// Remarking reports whether an object may be about to get other marks, or has been written since it was read.
func (o *Offering) Remarking(r *kv.Reader, stored *object.Stored) (bool, error) {
	id := string(stored.Cluster)
	if jobs, err := r.Occupied([]kv.Prefix{o.sharing.labelling.Below(id), o.sharing.announcing.Below(id)}, 0); err != nil || len(jobs) > 0 {
		return err == nil, err
	}
	now, err := r.Get(stored.Key())
	return err == nil && (now == nil || now.Revision != stored.Revision), err
}

// IsOwnBinding reports whether a stored APIBinding points at the export.
func (o *Offering) IsOwnBinding(stored *object.Stored) (bool, error) {
	if !bytes.Contains(stored.Data, []byte(o.digest)) {
		return false, nil
	}
	meta, err := stored.Meta()
	return err == nil && meta.Labels[exportLabel] == o.digest && meta.Annotations[identityAnnotation] == o.ref.identity, err
}
