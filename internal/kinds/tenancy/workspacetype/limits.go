package workspacetype

import (
	"slices"

	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// CheckPlace holds a child's types and its parent's to each other's limits.
func (t *Types) CheckPlace(r *kv.Reader, parent, child Lineage) error {
	for _, side := range []struct {
		types, others Lineage
		relation      string
		limit         func(*Type) *tenancy.WorkspaceTypeSelector
	}{
		{child, parent, "parent", func(f *Type) *tenancy.WorkspaceTypeSelector { return f.Spec.LimitAllowedParents }},
		{parent, child, "child", func(f *Type) *tenancy.WorkspaceTypeSelector { return f.Spec.LimitAllowedChildren }},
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
				return unusablef("workspace type %s cannot have any %s", limiting, side.relation)
			}
			var allowed []string
			for _, reference := range limit.Types {
				allowed = append(allowed, describe(reference))
			}
			return unusablef("workspace type %s only allows %v %s workspaces, but the %s has the type %s",
				limiting, allowed, side.relation, side.relation, side.others.Own())
		}
	}
	return nil
}

// listsAny reports whether a reference leads to one of the types, by whichever path or id.
func (t *Types) listsAny(r *kv.Reader, references []tenancy.WorkspaceTypeReference, types Lineage) (bool, error) {
	if slices.ContainsFunc(types, func(f *Type) bool { return slices.Contains(references, f.reference()) }) {
		return true, nil
	}
	for _, reference := range references {
		// A path from the root is canonical, so it would have matched above.
		start, _ := logicalcluster.Path(reference.Path).Split()
		if start == logicalcluster.Root || !slices.ContainsFunc(types, func(f *Type) bool { return f.Name == reference.Name }) {
			continue
		}
		home, err := t.clusters.Resolve(r, logicalcluster.Path(reference.Path))
		if err != nil || slices.ContainsFunc(types, func(f *Type) bool { return f.ID() == ID{home, reference.Name} }) {
			return err == nil, err
		}
	}
	return false, nil
}
