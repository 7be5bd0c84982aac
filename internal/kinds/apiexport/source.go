package apiexport

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Source reads what bindings give their workspaces: resources for the catalog, and roles for RBAC.
type Source struct {
	Exports  *object.TypedStore[apis.APIExport]
	Bindings *object.TypedStore[apis.APIBinding]

	clusters  *directory.Directory
	builtIns  *catalog.BuiltIns
	compiler  *customresource.Compiler
	placement placement.Placement
	// copies is set by Install.
	copies *replication.Replicator

	exports    *kv.KeyProjection[*apis.APIExport]
	allExports *kv.PrefixProjection[[]*apis.APIExport]
	published  *kv.KeyProjection[*loadedExport]
	identities *kv.PrefixProjection[[]*loadedExport]
	pins       *kv.KeyProjection[*bindingState]
	occupied   *kv.PrefixProjection[bool]
}

// NewSource returns the source of the bindings in the workspaces that this shard owns.
func NewSource(
	clusters *directory.Directory, builtIns *catalog.BuiltIns, compiler *customresource.Compiler, owners placement.Placement,
) *Source {
	objects, group := clusters.Store.Objects(), apis.SchemeGroupVersion
	s := &Source{
		Exports: object.NewTypedStore[apis.APIExport](objects, object.BuiltIn(group.Group, "apiexports"),
			object.JSONCodec{Kind: group.WithKind("APIExport")}),
		Bindings: object.NewTypedStore[apis.APIBinding](objects, object.BuiltIn(group.Group, "apibindings"),
			object.JSONCodec{Kind: group.WithKind("APIBinding")}),
		clusters: clusters, builtIns: builtIns, compiler: compiler, placement: owners,
	}
	s.exports = object.Projection(s.Exports, func(export *apis.APIExport) (*apis.APIExport, error) { return export, nil })
	s.allExports = object.ListProjection(s.Exports, func(all []*apis.APIExport) ([]*apis.APIExport, error) { return all, nil })
	s.pins = object.Projection(s.Bindings, func(binding *apis.APIBinding) (*bindingState, error) {
		if binding == nil {
			return nil, nil
		}
		return &bindingState{pinOf(binding), object.Terminating(binding), s.grantsOf(binding), binding.Labels[exportLabel]}, nil
	})
	s.published = kv.NewKeyProjection(s.loadExport)
	s.identities = kv.NewPrefixProjection(func(ctx context.Context, entries []*kv.Entry) (all []*loadedExport, size int, err error) {
		for _, entry := range entries {
			one, n, err := s.loadExport(ctx, entry)
			if err != nil {
				return nil, 0, err
			}
			all, size = append(all, one), size+n
		}
		return all, size, nil
	})
	s.occupied = kv.NewPrefixProjection(func(_ context.Context, entries []*kv.Entry) (bool, int, error) { return len(entries) > 0, 0, nil })
	return s
}

// Entry implements catalog.Source.
func (s *Source) Entry(r *kv.Reader, id logicalcluster.ID, resource schema.GroupResource, owner directory.Owner) (*catalog.Entry, error) {
	key := s.Bindings.Key(id, "", owner.Binding)
	binding, err := s.pins.Get(r, key)
	if err != nil || binding == nil {
		return nil, err
	}
	published, err := s.published.Get(r, binding.pin.key())
	if err != nil {
		return nil, err
	}
	if published == nil || published.entries[resource] == nil {
		return nil, s.explainMissingResource(r, key, resource)
	}
	entry := *published.entries[resource]
	entry.Owner, entry.Terminating, entry.Sources = owner, binding.terminating, append(slices.Clip(entry.Sources), key)
	return &entry, nil
}

// explainMissingResource returns nil if the binding has just gone, and its published export with it. Anything else is damage.
func (s *Source) explainMissingResource(r *kv.Reader, binding kv.Key, resource schema.GroupResource) error {
	if entry, err := r.WithoutPreconditions().Get(binding); err != nil || entry == nil {
		return err
	}
	return fmt.Errorf("the schema of the bound resource %s is missing from the store", resource)
}

// Reconsider implements catalog.Source.
func (s *Source) Reconsider(tx *kv.Tx, id logicalcluster.ID, name string) error {
	return s.Bindings.Refresh(tx, id, "", name)
}

// binding returns nil for one that does not exist.
func (s *Source) binding(r *kv.Reader, id logicalcluster.ID, name string) (*bindingState, error) {
	return s.pins.Get(r, s.Bindings.Key(id, "", name))
}
