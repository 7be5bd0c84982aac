package apiexport

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/rbac"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// exportRef is what a binding pins. An export that comes back under the same
// name with another identity is another export.
type exportRef struct {
	identity string
	cluster  logicalcluster.ID
	name     string
}

func (e exportRef) args() []string   { return []string{e.identity, string(e.cluster), e.name} }
func refOfArgs(a []string) exportRef { return exportRef{a[0], logicalcluster.ID(a[1]), a[2]} }
func (e exportRef) key() kv.Key      { return kv.Exports.Key(e.args()...) }
func (e exportRef) blobs() kv.Prefix { return kv.Schemas.In(e.args()...) }

// allConsumers covers the index keys of the bindings that name the export, whichever identity they have pinned.
func (e exportRef) allConsumers() kv.Prefix {
	return kv.Indexes.In("binding", string(e.cluster), e.name)
}

// consumers covers those that have pinned this identity, or none if it is empty.
func (e exportRef) consumers() kv.Prefix {
	const enough = 8 // to tell one export's own identities apart
	return e.allConsumers().In(e.identity[:min(len(e.identity), enough)])
}

// publishedExport is all that consumers need of an export. It is stored as JSON: fields may be added, but never changed.
type publishedExport struct {
	Resources   []exportedResource     `json:"offers,omitempty"`
	Claims      []apis.PermissionClaim `json:"claims,omitempty"`
	Annotations map[string]string      `json:"annotations,omitempty"`
	Roles       []apis.ExportRole      `json:"roles,omitempty"`
	// HasMaximalPolicy is set if the export has a maximal permission policy.
	HasMaximalPolicy bool `json:"capped,omitempty"`
	// Problems say why some of the export's resources could not be published.
	Problems []string `json:"problems,omitempty"`
	// Withdrawn is set once the export has been deleted.
	Withdrawn bool `json:"withdrawn,omitempty"`
	// Selectors is a hash of the claims' resourceSelectors, which default bindings copy.
	Selectors string `json:"selectors,omitempty"`

	// mustBeEmpty are the objects on whose absence a new schema relies.
	mustBeEmpty []kv.Prefix
}

// exportedResource is one resource. Its full definition lies in a key of its own, named by Hash.
type exportedResource struct {
	Outline    customresource.Definition `json:"outline"`
	Hash       string                    `json:"hash"`
	SchemaName string                    `json:"schemaName"`
	SchemaUID  types.UID                 `json:"schemaUID"`
	// Dropped is set when the export no longer lists the resource. Only those who have it keep it.
	Dropped bool `json:"dropped,omitempty"`
	// AllowsLoss is set if the export's annotation names the schema.
	AllowsLoss bool `json:"allowsLoss,omitempty"`
	// Virtual is set if the resource has virtual storage. Cached is then what it shows, or nil.
	Virtual bool    `json:"virtual,omitempty"`
	Cached  *Cached `json:"cached,omitempty"`

	// The rest is each shard's own.

	// Stored are the versions in which objects may lie. It is empty until the survey has been through an earlier release's.
	Stored []string `json:"stored,omitempty"`
	// Lagging, unless it is empty, has the only consumers with objects in another than the storage version.
	Lagging []logicalcluster.ID `json:"lagging,omitempty"`
	// Held says why this definition has not given way to the schema that the export lists.
	Held string `json:"held,omitempty"`
}

func (o *exportedResource) resource() schema.GroupResource {
	return schema.GroupResource{Group: o.Outline.Spec.Group, Resource: o.Outline.Spec.Names.Plural}
}

// loadedExport is a published export, ready for the catalog.
type loadedExport struct {
	publishedExport
	ref     exportRef
	apis    APIs
	entries map[schema.GroupResource]*catalog.Entry
	roles   map[schema.GroupResource][]*rbac.Supplied
}

func (s *Kinds) installPublishing() {
	s.notifying = s.deps.Jobs.Register("consumers", s.notifyConsumers)
	s.retiring = s.deps.Jobs.Register("retire", s.retire).WithClusterAt(1)
}

func (s *Source) loadExport(_ context.Context, stored *kv.Entry) (*loadedExport, int, error) {
	if stored == nil {
		return nil, 0, nil
	}
	ref := refOfArgs(kv.Exports.Split(stored.Key))
	p := &loadedExport{ref: ref, entries: map[schema.GroupResource]*catalog.Entry{}, roles: map[schema.GroupResource][]*rbac.Supplied{}}
	if err := json.Unmarshal(stored.Value, &p.publishedExport); err != nil {
		return nil, 0, fmt.Errorf("the published export %s is damaged: %w", ref.name, err)
	}
	const inMemory = 4
	size := inMemory * len(stored.Value)
	for _, exported := range p.Resources {
		roles, n := rolesOn(exported.resource(), ref.name, p.Roles)
		p.roles[exported.resource()], size = roles, size+n
		load := func(r *kv.Reader) (customresource.Source, error) { return ref.source(r, &exported) }
		p.entries[exported.resource()] = &catalog.Entry{
			Description: exported.Outline.Describe(exported.Hash),
			Resource:    object.Bound(exported.resource().Group, exported.resource().Resource, ref.identity),
			Load:        func(r *kv.Reader) (descriptor.Implementation, error) { return s.compiler.Get(r, exported.Hash, load) },
			Sources:     []kv.Range{stored.Key}, Identity: ref.identity, Provider: ref.cluster,
			HasMaximalPolicy: p.HasMaximalPolicy && !p.Withdrawn,
			AllowsLoss:       exported.AllowsLoss,
		}
		if exported.Virtual {
			p.entries[exported.resource()] = s.mirrored(p, p.entries[exported.resource()])
		}
		if !exported.Dropped {
			p.apis.Entries = append(p.apis.Entries, p.entries[exported.resource()])
		}
	}
	p.apis.Claims = p.Claims
	return p, size, nil
}

// source returns a resource's full definition, or nil if that has just been replaced.
func (e exportRef) source(r *kv.Reader, o *exportedResource) (customresource.Source, error) {
	blob, err := r.Get(e.blobs().Key(o.Hash))
	if blob == nil {
		return nil, err
	}
	return blob.Value, nil
}

// definition is source, decoded.
func (e exportRef) definition(r *kv.Reader, o *exportedResource) (*customresource.Definition, error) {
	source, err := e.source(r, o)
	if err != nil || source == nil {
		return nil, err
	}
	return source.Definition()
}

// MaximalPoliciesOn returns the workspaces whose maximal permission policies hold for a resource of that identity.
func (s *Kinds) MaximalPoliciesOn(r *kv.Reader, resource schema.GroupResource, identity string) (providers []logicalcluster.ID, err error) {
	all, err := s.identities.Get(r, kv.Exports.In(identity))
	for _, p := range all {
		if entry := p.entries[resource]; entry != nil && entry.HasMaximalPolicy {
			providers = append(providers, entry.Provider)
		}
	}
	return providers, err
}

// ByIdentity returns a resource as the exports with that identity serve it, for requests across workspaces. It may be nil.
func (s *Source) ByIdentity(r *kv.Reader, resource schema.GroupResource, identity string) (*catalog.Entry, error) {
	all, err := s.identities.Get(r, kv.Exports.In(identity))
	var found *catalog.Entry
	for _, p := range all {
		if entry := p.entries[resource]; entry != nil && (found == nil || !p.Withdrawn) {
			found = entry
		}
	}
	return found, err
}

// writePublished stores a published export, and has the bindings that it concerns catch up.
func (s *Kinds) writePublished(tx *kv.Tx, ref exportRef, next *publishedExport) error {
	encoded, err := json.Marshal(next)
	if err != nil {
		return err
	}
	if current, err := tx.Get(ref.key()); err != nil || (current != nil && bytes.Equal(current.Value, encoded)) {
		return err
	}
	derived, err := s.followsOnRead(tx, ref, next)
	tx.Put(ref.key(), encoded)
	if err != nil || derived {
		return err
	}
	// A binding that commits later has this key as a precondition.
	unused, err := tx.Empty(ref.allConsumers())
	if err == nil && !unused {
		s.notifying.Add(tx, string(ref.cluster), ref.name)
	}
	return err
}

func (r *publishedExport) find(resource schema.GroupResource) *exportedResource {
	if i := slices.IndexFunc(r.Resources, func(o exportedResource) bool { return o.resource() == resource }); i >= 0 {
		return &r.Resources[i]
	}
	return nil
}
