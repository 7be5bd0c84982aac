package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
)

// Workspace is a child of the workspace that it lives in: a Kubernetes API of
// its own, at /clusters/<parent's path>:<name>.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp,shortName=ws
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Type",type=string,JSONPath=`.spec.type.name`
// +kubebuilder:printcolumn:name="Region",type=string,JSONPath=`.metadata.labels['region']`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="URL",type=string,JSONPath=`.spec.URL`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Workspace struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	// +kubebuilder:default={}
	Spec WorkspaceSpec `json:"spec"`
	// +optional
	// +kubebuilder:default={}
	Status WorkspaceStatus `json:"status,omitzero"`
}

// WorkspaceSpec says what kind of workspace is wanted, and where it is.
type WorkspaceSpec struct {
	// Type decides what a new workspace contains. It defaults to the default
	// child type of the parent's type, and cannot be changed.
	// +optional
	Type *WorkspaceTypeReference `json:"type,omitempty"`
	// Location narrows the shards that may hold the workspace. It cannot be changed once one has been chosen.
	// +optional
	Location *WorkspaceLocation `json:"location,omitempty"`
	// Cluster is the workspace's id. The server sets it.
	// +optional
	Cluster string `json:"cluster,omitempty"`
	// URL reaches the workspace by its path. For a mount it is the target's. The server sets it.
	// +optional
	URL string `json:"URL,omitempty"`

	// Mount makes the workspace stand for another API server. It then has no type, id or shard. It cannot be changed.
	// +optional
	Mount *Mount `json:"mount,omitempty"`
}

// Mount says where a mounted workspace leads.
type Mount struct {
	// Ref is the mount object, whose status.URL is the target. It need not exist yet.
	Ref MountReference `json:"ref"`
}

// MountReference points at an object in the workspace that holds the Workspace.
type MountReference struct {
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=317
	APIVersion string `json:"apiVersion"`

	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Kind string `json:"kind"`

	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`

	// Namespace is empty for a cluster-scoped object.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Namespace string `json:"namespace,omitempty"`
}

// WorkspaceTypeReference points at a WorkspaceType.
type WorkspaceTypeReference struct {
	// Name is the type's name.
	// +kubebuilder:validation:Pattern=`^[a-z]([a-z0-9-]{0,61}[a-z0-9])?`
	Name string `json:"name"`
	// Path is the workspace that holds the type. Without it the nearest type of
	// that name is used, looking upwards from here.
	// +optional
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(:[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Path string `json:"path,omitempty"`
}

// WorkspaceLocation chooses shards.
type WorkspaceLocation struct {
	// Selector is matched against the labels of Shards.
	// +optional
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
}

// WorkspaceStatus is the state of a workspace, seen from its parent.
type WorkspaceStatus struct {
	// Phase is the step that the workspace has reached.
	// +optional
	// +kubebuilder:default=Scheduling
	Phase core.Phase `json:"phase,omitempty"`
	// +optional
	Conditions conditions.Conditions `json:"conditions,omitempty"`
	// Initializers are those that have not finished yet.
	// +optional
	Initializers []core.Hook `json:"initializers,omitempty"`
	// Terminators are those that have not finished yet.
	// +optional
	Terminators []core.Hook `json:"terminators,omitempty"`
}

// WorkspaceList is a list of Workspace objects.
//
// +kubebuilder:object:root=true
type WorkspaceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Workspace `json:"items"`
}
