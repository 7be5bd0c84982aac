package workspacetype

import (
	"errors"
	"slices"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// maxLineage bounds a type and all that it extends. Each costs a workspace a permission check, and may cost it a key.
const maxLineage = 16

// resolver finds a lineage on behalf of one caller.
type resolver struct {
	*Types
	reader *kv.Reader
	mayUse func(ID) (bool, error)

	found Lineage
	open  []*Type // those whose bases are being followed
}

// Anyone lets a caller of Resolve use every type.
func Anyone(ID) (bool, error) { return true, nil }

// Resolve returns the lineage of the type that a reference names, seen from a workspace.
func (t *Types) Resolve(
	r *kv.Reader, from *directory.Info, reference tenancy.WorkspaceTypeReference, mayUse func(ID) (bool, error),
) (Lineage, error) {
	res := &resolver{Types: t, reader: r, mayUse: mayUse}
	err := res.follow(from, reference)
	return res.found, err
}

func (res *resolver) follow(from *directory.Info, reference tenancy.WorkspaceTypeReference) error {
	next, err := res.find(from, reference)
	if err != nil {
		return err
	}
	same := func(other *Type) bool { return other.ID() == next.ID() }
	switch {
	case slices.ContainsFunc(res.found, same):
		return nil
	case slices.ContainsFunc(res.open, same):
		return unusablef("the workspace types form a cycle: %q extends %q, and so itself", res.open[len(res.open)-1], next)
	case len(res.found)+len(res.open) == maxLineage:
		return unusablef("the workspace type %q extends too many others: the limit is %d in all", res.open[0], maxLineage)
	}
	res.open = append(res.open, next)
	for _, base := range next.Spec.Extend.With {
		if err := res.follow(next.Home, base); err != nil {
			return err
		}
	}
	res.open, res.found = res.open[:len(res.open)-1], append(res.found, next)
	return nil
}

// find answers alike for a missing workspace, a missing type and a forbidden
// one, unless the caller could use a type of that name there.
func (res *resolver) find(from *directory.Info, reference tenancy.WorkspaceTypeReference) (*Type, error) {
	id, err := res.locate(from, reference)
	if err != nil {
		return nil, err
	}
	allowed := false
	if id.Cluster != logicalcluster.Unknown {
		if allowed, err = res.mayUse(id); err != nil {
			return nil, err
		}
	}
	if !allowed {
		return nil, unusablef("unable to use workspace type %q: it does not exist, or you are missing verb='use' permission on it",
			describe(reference))
	}
	found, err := res.Get(res.reader, id)
	if err == nil && found == nil {
		err = unusablef("the workspace type %q does not exist", describe(reference))
	}
	return found, err
}

// locate looks for a type without a path in the workspace, then its ancestors, then the root.
func (res *resolver) locate(from *directory.Info, reference tenancy.WorkspaceTypeReference) (ID, error) {
	if reference.Path != "" {
		home, err := res.clusters.Find(res.reader, from.ID, reference.Path)
		if err != nil || home == nil {
			return ID{Cluster: logicalcluster.Unknown}, err
		}
		return ID{home.ID, reference.Name}, nil
	}
	for path, more := from.Path, true; more; path, more = path.Parent() {
		id, err := res.clusters.Resolve(res.reader, path)
		if err != nil {
			return ID{}, err
		}
		if found, err := res.Get(res.reader, ID{id, reference.Name}); err != nil || found != nil {
			return ID{id, reference.Name}, err
		}
	}
	return ID{logicalcluster.Root, reference.Name}, nil
}

// LineageOf returns the present lineage of the type that a workspace was made with.
func (t *Types) LineageOf(r *kv.Reader, info *directory.Info) (Lineage, error) {
	ids, err := t.PinnedBy(r, info.ID)
	if err != nil {
		return nil, err
	}
	own := ID{logicalcluster.Root, Universal}
	if len(ids) > 0 {
		own = ids[len(ids)-1]
	}
	types, err := t.Resolve(r, info, tenancy.WorkspaceTypeReference{Name: own.Name, Path: string(own.Cluster)}, Anyone)
	if _, refused := errors.AsType[UnusableError](err); refused {
		// The cause could tell of workspaces that the caller cannot see.
		return nil, unusablef("the type of the parent workspace, %q, has been deleted, or extends one that cannot be used",
			t.Describe(r, own))
	}
	return types, err
}
