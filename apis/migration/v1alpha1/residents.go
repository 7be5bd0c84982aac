package v1alpha1

// ResidentsPath in the root workspace answers a server admin's GET with the Residents of the shard that the parameter "shard" names.
// The parameter "continue" asks for the next page.
const ResidentsPath = "/shard-workspaces"

// Residents is a page of the workspaces on one shard.
//
// +kubebuilder:object:generate=false
type Residents struct {
	Items    []Resident `json:"items"`
	Continue string     `json:"continue,omitempty"`
}

// Resident is one of them.
//
// +kubebuilder:object:generate=false
type Resident struct {
	ID   string `json:"id"`
	Path string `json:"path"`
	// Parent is the id of the workspace that has its Workspace, under that Name. Both are empty for a home.
	Parent string `json:"parent,omitempty"`
	Name   string `json:"name,omitempty"`
}
