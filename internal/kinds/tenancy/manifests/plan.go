package manifests

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	corekinds "github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// plan is what a workspace's types ask of it.
type plan struct {
	wanted map[object.Ref]*manifest
	// contested objects, and those of a missing type, stay as they are.
	contested map[object.Ref]string
	missing   []workspacetype.ID
}

// planFor takes the types with the workspace's own last.
//
// Anyone can extend a type, and list it among other bases in any order. So no type overrides
// its base, and the order of bases decides only among the types of one workspace.
func (m *Manifests) planFor(r *kv.Reader, id logicalcluster.ID, ids []workspacetype.ID) (*plan, error) {
	p := &plan{wanted: map[object.Ref]*manifest{}, contested: map[object.Ref]string{}}
	for i, source := range ids {
		found, err := m.deps.Types.Get(r, source)
		if err != nil {
			return nil, err
		}
		if found == nil {
			p.missing = append(p.missing, source)
			continue
		}
		for _, raw := range found.Spec.Manifests {
			one, err := m.decode(raw)
			if err != nil {
				return nil, fmt.Errorf("a manifest of the type %s is damaged: %w", source, err)
			}
			one.of = source
			switch ref, first := one.ref(id), p.wanted[one.ref(id)]; {
			case first == nil:
				p.wanted[ref] = one
			case first.hash != one.hash && first.of.Cluster != source.Cluster && i < len(ids)-1:
				p.contested[ref] = fmt.Sprintf("the types %s and %s disagree on the %s", first.of, source, ref)
			}
		}
	}
	for _, ref := range inOrder(m, p.wanted) {
		if namespace := m.deps.Core.Namespaces.Resource.Ref(id, "", ref.Namespace); ref.Namespace != "" && p.wanted[namespace] == nil {
			p.wanted[namespace] = &manifest{
				Object: corekinds.NewNamespace(ref.Namespace), writer: m.deps.Kinds.Writer(namespaceKind), of: p.wanted[ref].of,
			}
		}
	}
	return p, nil
}

// inOrder sorts objects as manifestKinds does, and then by name.
func inOrder[V any](m *Manifests, objects map[object.Ref]V) []object.Ref {
	return slices.SortedFunc(maps.Keys(objects), func(a, b object.Ref) int {
		return cmp.Or(m.order[a.Resource]-m.order[b.Resource], strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
}
