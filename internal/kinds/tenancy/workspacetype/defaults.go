package workspacetype

import (
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
)

// The default types that the server itself refers to.
const (
	Universal = "universal"
	Root      = "root"
	Home      = "home"
)

// InRoot refers to a type in the root workspace.
func InRoot(name string) tenancy.WorkspaceTypeReference {
	return tenancy.WorkspaceTypeReference{Name: name, Path: string(logicalcluster.Root)}
}

func only(names ...string) *tenancy.WorkspaceTypeSelector {
	selector := &tenancy.WorkspaceTypeSelector{None: len(names) == 0}
	for _, name := range names {
		selector.Types = append(selector.Types, InRoot(name))
	}
	return selector
}

var extendUniversal = tenancy.WorkspaceTypeExtension{With: []tenancy.WorkspaceTypeReference{InRoot(Universal)}}

// Defaults are the types that every root starts with, by name. Do not modify them.
var Defaults = map[string]tenancy.WorkspaceTypeSpec{
	Universal: {Initializer: true, DefaultAPIBindings: []tenancy.APIExportReference{
		{Path: string(logicalcluster.Root), Export: apiexport.TenancyExport},
		{Path: string(logicalcluster.Root), Export: apiexport.TopologyExport},
	}},
	Root:           {Extend: extendUniversal, LimitAllowedParents: only(), DefaultChildWorkspaceType: new(InRoot("organization"))},
	"organization": {Extend: extendUniversal, LimitAllowedParents: only(Root), LimitAllowedChildren: only(Universal)},
	"team":         {Extend: extendUniversal, LimitAllowedParents: only("organization", "team")},
	Home:           {Extend: extendUniversal, LimitAllowedParents: only()},
}
