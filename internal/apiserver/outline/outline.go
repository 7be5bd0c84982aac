// Package outline is the short form of a list of Workspaces, from which a client draws a tree. Start with Item.
package outline

import (
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
)

// Accept is the header that asks for an outline. The server may answer with the plain list, whose objects can be read as Items too.
const Accept = "application/json;as=WorkspaceOutline;g=coppice.dev;v=v1,application/json"

// Item has some of a Workspace's fields, in their places.
type Item struct {
	Metadata struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Spec struct {
		Type    *tenancy.WorkspaceTypeReference `json:"type,omitempty"`
		Cluster string                          `json:"cluster,omitempty"`
	} `json:"spec"`
	Status struct {
		Phase core.Phase `json:"phase,omitempty"`
	} `json:"status"`
	// Leaf says that the caller may list the Workspaces in this one, and would find none. If it is not set, the caller has to ask.
	Leaf bool `json:"leaf,omitzero"`
}

// Workspace returns one that has only the item's fields.
func (i *Item) Workspace() *tenancy.Workspace {
	workspace := &tenancy.Workspace{}
	workspace.Name, workspace.Status.Phase = i.Metadata.Name, i.Status.Phase
	workspace.Spec.Type, workspace.Spec.Cluster = i.Spec.Type, i.Spec.Cluster
	return workspace
}
