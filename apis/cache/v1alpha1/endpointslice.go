package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
)

// SliceKind is the only kind that can be an export's virtual storage.
const SliceKind = "ClusterCachedResourceEndpointSlice"

// ClusterCachedResourceEndpointSlice joins a cached resource to an export, and lists the URLs of its replication view.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Resource",type=string,JSONPath=`.spec.clusterCachedResource.name`
// +kubebuilder:printcolumn:name="Export",type=string,JSONPath=`.spec.export.name`
// +kubebuilder:printcolumn:name="Partition",type=string,JSONPath=`.spec.partition`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ClusterCachedResourceEndpointSlice struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec ClusterCachedResourceEndpointSliceSpec `json:"spec"`

	// +optional
	Status apisv1alpha1.APIExportEndpointSliceStatus `json:"status,omitzero"`
}

// ClusterCachedResourceEndpointSliceSpec names two objects of the slice's own workspace.
type ClusterCachedResourceEndpointSliceSpec struct {
	// ClusterCachedResource has the objects. It cannot be changed.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="ClusterCachedResource reference must not be changed"
	ClusterCachedResource Reference `json:"clusterCachedResource"`

	// Export shows them. It must name this slice as a resource's virtual storage, and cannot be changed.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="APIExport reference must not be changed"
	Export apis.ExportReference `json:"export"`

	// Partition names a Partition in the slice's workspace. Empty means all shards.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Partition string `json:"partition,omitempty"`
}

// Reference points at a ClusterCachedResource.
type Reference struct {
	// Path, if it is set, is the path or id of the slice's own workspace.
	// +optional
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(:[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Path string `json:"path,omitempty"`

	// Name is the object's name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
}

// ClusterCachedResourceEndpointSliceList is a list of ClusterCachedResourceEndpointSlice objects.
//
// +kubebuilder:object:root=true
type ClusterCachedResourceEndpointSliceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []ClusterCachedResourceEndpointSlice `json:"items"`
}
