package tenancy

import (
	"fmt"
	"slices"
	"strings"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// maxLineage bounds a type and all that it extends. Each costs a workspace a permission check, and may cost it a key.
const maxLineage = 16

// typeID names a type by its workspace's id, so it never comes to mean another.
type typeID struct {
	cluster logicalcluster.ID
	name    string
}

// String is also the name of the type's hooks.
func (id typeID) String() string { return string(id.cluster) + ":" + id.name }

// TypeUnitKind is that of the replication set of one WorkspaceType.
const TypeUnitKind = "type"

func (id typeID) unit() replication.Set {
	return replication.Set{Kind: TypeUnitKind, Cluster: id.cluster, Name: id.name}
}

func (id typeID) isStock() bool {
	_, stock := stockTypes[id.name]
	return stock && id.cluster == logicalcluster.Root
}

func parseTypeID(text string) typeID {
	cluster, name, _ := strings.Cut(text, ":")
	return typeID{logicalcluster.ID(cluster), name}
}

// pinnedTypes reads the lineage that a Workspace or LogicalCluster was admitted with.
func pinnedTypes(annotations map[string]string) []typeID {
	return parseTypeIDs(annotations[lineageAnnotation])
}

func parseTypeIDs(list string) (ids []typeID) {
	for text := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		ids = append(ids, parseTypeID(text))
	}
	return ids
}

// foundType is a type with the workspace that holds it. Both are shared: do not modify them.
type foundType struct {
	*tenancy.WorkspaceType
	home *directory.Info
}

func (f *foundType) id() typeID { return typeID{f.home.ID, f.Name} }

// reference is the form in which limits name types.
func (f *foundType) reference() tenancy.WorkspaceTypeReference {
	return tenancy.WorkspaceTypeReference{Name: f.Name, Path: string(f.home.Path)}
}

func (f *foundType) String() string { return describe(f.reference()) }

func describe(reference tenancy.WorkspaceTypeReference) string {
	return strings.TrimPrefix(reference.Path+":"+reference.Name, ":")
}

// lineage is a type and all that it extends, bases first.
type lineage []*foundType

func (l lineage) own() *foundType { return l[len(l)-1] }

func (l lineage) pinned() string {
	ids := make([]string, len(l))
	for i, found := range l {
		ids[i] = found.id().String()
	}
	return strings.Join(ids, ",")
}

// hooks returns the initializers and the terminators of a new workspace.
func (l lineage) hooks() (initializers, terminators []core.Hook) {
	for _, found := range l {
		if found.Spec.Initializer {
			initializers = append(initializers, core.Hook(found.id().String()))
		}
		if found.Spec.Terminator {
			terminators = append(terminators, core.Hook(found.id().String()))
		}
	}
	if slices.ContainsFunc(l, func(found *foundType) bool { return len(found.Spec.DefaultAPIBindings) > 0 }) {
		initializers = append(initializers, bindingsHook)
	}
	return initializers, terminators
}

// typeError says why types cannot be used. It tells the caller nothing that they may not know.
type typeError string

func (e typeError) Error() string { return string(e) }

func typeErrorf(format string, args ...any) error { return typeError(fmt.Sprintf(format, args...)) }

// typeByID returns nil if the type, or its workspace, is gone.
func (t *Tree) typeByID(r *kv.Reader, id typeID) (*foundType, error) {
	home, err := t.clusters.Get(r, id.cluster)
	if err != nil || home == nil {
		return nil, err
	}
	found, err := t.typeView.Get(r, t.types.Key(id.cluster, "", id.name))
	if err != nil || found == nil {
		return nil, err
	}
	return &foundType{found, home}, nil
}

// loadPinned returns the types of a pinned lineage, or a typeError if one is gone.
func (t *Tree) loadPinned(r *kv.Reader, ids []typeID) (lineage, error) {
	types := make(lineage, len(ids))
	for i, id := range ids {
		var err error
		if types[i], err = t.typeByID(r, id); err != nil {
			return nil, err
		} else if types[i] == nil {
			return nil, typeErrorf("the workspace type %q no longer exists", t.describeType(r, id))
		}
	}
	return types, nil
}

// resolver finds a lineage on behalf of one caller.
type resolver struct {
	*Tree
	reader *kv.Reader
	mayUse func(typeID) (bool, error)

	found lineage
	open  []*foundType // those whose bases are being followed
}

func anyone(typeID) (bool, error) { return true, nil }

// resolve returns the lineage of the type that a reference names, seen from a workspace.
func (t *Tree) resolve(
	r *kv.Reader, from *directory.Info, reference tenancy.WorkspaceTypeReference, mayUse func(typeID) (bool, error),
) (lineage, error) {
	res := &resolver{Tree: t, reader: r, mayUse: mayUse}
	err := res.follow(from, reference)
	return res.found, err
}

func (res *resolver) follow(from *directory.Info, reference tenancy.WorkspaceTypeReference) error {
	next, err := res.find(from, reference)
	if err != nil {
		return err
	}
	same := func(other *foundType) bool { return other.id() == next.id() }
	switch {
	case slices.ContainsFunc(res.found, same):
		return nil
	case slices.ContainsFunc(res.open, same):
		return typeErrorf("the workspace types form a cycle: %q extends %q, and so itself", res.open[len(res.open)-1], next)
	case len(res.found)+len(res.open) == maxLineage:
		return typeErrorf("the workspace type %q extends too many others: the limit is %d in all", res.open[0], maxLineage)
	}
	res.open = append(res.open, next)
	for _, base := range next.Spec.Extend.With {
		if err := res.follow(next.home, base); err != nil {
			return err
		}
	}
	res.open, res.found = res.open[:len(res.open)-1], append(res.found, next)
	return nil
}

// find answers alike for a missing workspace, a missing type and a forbidden
// one, unless the caller could use a type of that name there.
func (res *resolver) find(from *directory.Info, reference tenancy.WorkspaceTypeReference) (*foundType, error) {
	id, err := res.locate(from, reference)
	if err != nil {
		return nil, err
	}
	allowed := false
	if id.cluster != logicalcluster.Unknown {
		if allowed, err = res.mayUse(id); err != nil {
			return nil, err
		}
	}
	if !allowed {
		return nil, typeErrorf("unable to use workspace type %q: it does not exist, or you are missing verb='use' permission on it",
			describe(reference))
	}
	found, err := res.typeByID(res.reader, id)
	if err == nil && found == nil {
		err = typeErrorf("the workspace type %q does not exist", describe(reference))
	}
	return found, err
}

// locate looks for a type without a path in the workspace, then its ancestors, then the root.
func (res *resolver) locate(from *directory.Info, reference tenancy.WorkspaceTypeReference) (typeID, error) {
	if reference.Path != "" {
		home, err := res.clusters.Find(res.reader, from.ID, reference.Path)
		if err != nil || home == nil {
			return typeID{cluster: logicalcluster.Unknown}, err
		}
		return typeID{home.ID, reference.Name}, nil
	}
	for path, more := from.Path, true; more; path, more = path.Parent() {
		id, err := res.clusters.Resolve(res.reader, path)
		if err != nil {
			return typeID{}, err
		}
		if found, err := res.typeByID(res.reader, typeID{id, reference.Name}); err != nil || found != nil {
			return typeID{id, reference.Name}, err
		}
	}
	return typeID{logicalcluster.Root, reference.Name}, nil
}

// checkPlace holds a child's types and its parent's to each other's limits.
func (t *Tree) checkPlace(r *kv.Reader, parent, child lineage) error {
	for _, side := range []struct {
		types, others lineage
		relation      string
		limit         func(*foundType) *tenancy.WorkspaceTypeSelector
	}{
		{child, parent, "parent", func(f *foundType) *tenancy.WorkspaceTypeSelector { return f.Spec.LimitAllowedParents }},
		{parent, child, "child", func(f *foundType) *tenancy.WorkspaceTypeSelector { return f.Spec.LimitAllowedChildren }},
	} {
		for _, limiting := range side.types {
			limit := side.limit(limiting)
			if limit == nil {
				continue
			}
			if listed, err := t.listsAny(r, limit.Types, side.others); err != nil {
				return err
			} else if listed {
				continue
			}
			if limit.None {
				return typeErrorf("workspace type %s cannot have any %s", limiting, side.relation)
			}
			var allowed []string
			for _, reference := range limit.Types {
				allowed = append(allowed, describe(reference))
			}
			return typeErrorf("workspace type %s only allows %v %s workspaces, but the %s has the type %s",
				limiting, allowed, side.relation, side.relation, side.others.own())
		}
	}
	return nil
}

// listsAny reports whether a reference leads to one of the types, by whichever path or id.
func (t *Tree) listsAny(r *kv.Reader, references []tenancy.WorkspaceTypeReference, types lineage) (bool, error) {
	if slices.ContainsFunc(types, func(f *foundType) bool { return slices.Contains(references, f.reference()) }) {
		return true, nil
	}
	for _, reference := range references {
		// A path from the root is canonical, so it would have matched above.
		start, _ := logicalcluster.Path(reference.Path).Split()
		if start == logicalcluster.Root || !slices.ContainsFunc(types, func(f *foundType) bool { return f.Name == reference.Name }) {
			continue
		}
		home, err := t.clusters.Resolve(r, logicalcluster.Path(reference.Path))
		if err != nil || slices.ContainsFunc(types, func(f *foundType) bool { return f.id() == typeID{home, reference.Name} }) {
			return err == nil, err
		}
	}
	return false, nil
}
