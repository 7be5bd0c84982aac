package apiexport

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Nearly every workspace binds the root's own exports, and an upgrade may give those new schemas and resources.
// So that it need not visit every workspace, their bindings and LogicalClusters catch up whenever they are read.

var rootSchemasEpoch, rootResourcesEpoch = kv.Epochs.Key("root-schemas"), kv.Epochs.Key("root-resources")

// followsOnRead reports whether the derivations can carry a change of a published export to its consumers, and then has them do so.
func (s *Kinds) followsOnRead(tx *kv.Tx, ref exportRef, next *publishedExport) (bool, error) {
	if !IsRootExport(ref.cluster, ref.name) {
		return false, nil
	}
	current, err := s.published.Get(&tx.Reader, ref.key())
	if err != nil || current == nil {
		return false, err
	}
	// Claims, annotations and a migration take the job, as with any export. Only an admin causes the first two.
	if !equality.Semantic.DeepEqual(current.Claims, next.Claims) || !maps.Equal(current.Annotations, next.Annotations) ||
		!slices.Equal(current.Problems, next.Problems) || current.Withdrawn != next.Withdrawn || current.Selectors != next.Selectors {
		return false, nil
	}
	changed, gained := false, false
	for _, exported := range next.Resources {
		was := current.find(exported.resource())
		if len(exported.Stored) > 1 || (was != nil && (len(was.Stored) > 1 || was.storage() != exported.storage())) {
			return false, nil
		}
		gained = gained || was == nil || (was.Dropped && !exported.Dropped)
		changed = changed || gained || was.SchemaUID != exported.SchemaUID
	}
	if changed {
		tx.Put(rootSchemasEpoch, nil)
	}
	if gained {
		tx.Put(rootResourcesEpoch, nil)
	}
	return true, nil
}

// rootExport is one of the root's own.
type rootExport struct {
	key kv.Key
	// label is how the JSON of a binding names it.
	label []byte
}

type rootExports struct {
	*Kinds
	all []rootExport
}

// Derivations give the bindings of the root's exports their present schemas, and their workspaces any new resources.
func (s *Kinds) Derivations() []object.Derivation {
	roots := rootExports{Kinds: s}
	for name, identity := range s.deps.RootIdentities {
		roots.all = append(roots.all, rootExport{
			key:   exportRef{identity, logicalcluster.Root, name}.key(),
			label: fmt.Appendf(nil, "%q:%q", exportLabel, exportDigest(logicalcluster.Root, name)),
		})
	}
	return []object.Derivation{
		s.Bindings.Derive(object.Derived[apis.APIBinding]{
			Epoch: rootSchemasEpoch, Outdated: roots.lacksSchema, Update: roots.updateBinding,
			Concerns: func(stored *object.Stored) bool { return roots.boundBy(stored) != "" },
		}),
		s.deps.Clusters.Store.Derive(object.Derived[core.LogicalCluster]{
			Epoch: rootResourcesEpoch, Outdated: roots.lacksResource, Update: roots.updateCluster,
			Concerns: func(stored *object.Stored) bool { return s.deps.Placement.Owns(stored.Cluster) },
		}),
	}
}

// boundBy returns the key of the published export that a binding names, if that is one of the root's.
func (e rootExports) boundBy(binding *object.Stored) kv.Key {
	for _, export := range e.all {
		if bytes.Contains(binding.Data, export.label) {
			return export.key
		}
	}
	return ""
}

func (e rootExports) lacksSchema(r *kv.Reader, binding *object.Stored) (bool, error) {
	published, err := e.published.Get(r, e.boundBy(binding))
	if published == nil {
		return false, err
	}
	return slices.ContainsFunc(published.Resources, func(exported exportedResource) bool {
		return !exported.Dropped && !bytes.Contains(binding.Data, []byte(exported.SchemaUID))
	}), nil
}

func (e rootExports) updateBinding(r *kv.Reader, ref object.Ref, binding *apis.APIBinding) error {
	published, errExport := e.published.Get(r, pinOf(binding).key())
	workspace, errWorkspace := e.deps.Clusters.Get(r, ref.Cluster)
	if published == nil || workspace == nil {
		return errors.Join(errExport, errWorkspace)
	}
	for i := range published.Resources {
		if exported := &published.Resources[i]; workspace.Owners[exported.resource()].Binding == binding.Name {
			reportBound(ref.Cluster, binding, exported)
		}
	}
	return nil
}

// lacksResource reports whether a LogicalCluster names some, but not all, of the resources of an export.
func (e rootExports) lacksResource(r *kv.Reader, lc *object.Stored) (bool, error) {
	for _, export := range e.all {
		published, err := e.published.Get(r, export.key)
		if err != nil {
			return false, err
		}
		var has, lacks bool
		for i := 0; published != nil && i < len(published.Resources); i++ {
			exported := &published.Resources[i]
			named := bytes.Contains(lc.Data, []byte(`\"`+exported.resource().String()+`\"`))
			has, lacks = has || named, lacks || (!named && !exported.Dropped)
		}
		if has && lacks {
			return true, nil
		}
	}
	return false, nil
}

// updateCluster gives the free resources of each export to the binding that has its others.
func (e rootExports) updateCluster(r *kv.Reader, ref object.Ref, lc *core.LogicalCluster) error {
	workspace, err := directory.Describe(lc)
	if err != nil {
		return err
	}
	for _, export := range e.all {
		published, err := e.published.Get(r, export.key)
		if err != nil {
			return err
		}
		var owner directory.Owner
		var free []schema.GroupResource
		for i := 0; published != nil && i < len(published.Resources); i++ {
			resource := published.Resources[i].resource()
			if has, taken := workspace.Owners[resource]; taken {
				owner = cmp.Or(owner, has)
			} else if !published.Resources[i].Dropped {
				free = append(free, resource)
			}
		}
		if owner.Binding == "" || len(free) == 0 {
			continue
		}
		// Another export may have resources of the same names.
		binding, err := e.deps.Objects.GetAsStored(r, e.Bindings.Resource.Ref(ref.Cluster, "", owner.Binding))
		if binding != nil && e.boundBy(binding) == export.key {
			err = directory.SetOwner(lc, owner, free...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
