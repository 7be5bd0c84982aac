package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
)

// APIExportEndpointSlice lists the URLs at which a provider reaches the consumers of an export.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Export",type=string,JSONPath=`.spec.export.name`
// +kubebuilder:printcolumn:name="Partition",type=string,JSONPath=`.spec.partition`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type APIExportEndpointSlice struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec APIExportEndpointSliceSpec `json:"spec"`
	// +optional
	Status APIExportEndpointSliceStatus `json:"status,omitzero"`
}

// APIExportEndpointSliceSpec names the export, and may narrow the shards.
type APIExportEndpointSliceSpec struct {
	// Export is the APIExport. It cannot be changed.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="APIExport reference must not be changed"
	Export v1alpha2.ExportReference `json:"export"`
	// Partition names a Partition in the slice's workspace. Empty means all shards.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Partition string `json:"partition,omitempty"`
}

// APIExportEndpointSliceStatus holds the URLs.
type APIExportEndpointSliceStatus struct {
	// +optional
	Conditions conditions.Conditions `json:"conditions,omitempty"`
	// Endpoints has one entry for each shard of the partition that holds a consumer.
	// +optional
	// +listType=map
	// +listMapKey=url
	Endpoints []APIExportEndpoint `json:"endpoints,omitempty"`
	// ShardSelector is the partition's label selector.
	// +optional
	ShardSelector string `json:"shardSelector,omitempty"`
}

// APIExportEndpoint is one shard's view of an export.
type APIExportEndpoint struct {
	// URL is followed by /clusters/* or /clusters/<id of a consumer>.
	// +kubebuilder:validation:MinLength=1
	URL string `json:"url"`
}

// APIExportEndpointSliceList is a list of APIExportEndpointSlice objects.
//
// +kubebuilder:object:root=true
type APIExportEndpointSliceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []APIExportEndpointSlice `json:"items"`
}
