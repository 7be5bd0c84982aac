package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
)

// ClusterCachedResource chooses objects of this workspace that an export can show, read-only, in all its consumers.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Resource",type=string,JSONPath=`.spec.resource`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Objects",type=integer,JSONPath=`.status.resourceCounts.local`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ClusterCachedResource struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec ClusterCachedResourceSpec `json:"spec"`

	// +optional
	Status ClusterCachedResourceStatus `json:"status,omitzero"`
}

// ClusterCachedResourceSpec names a cluster-scoped resource that a CRD or a binding gives this workspace.
type ClusterCachedResourceSpec struct {
	// Group is the resource's API group. It cannot be changed.
	// +optional
	// +kubebuilder:validation:Pattern=`^[-.a-z0-9]*$`
	// +kubebuilder:validation:MaxLength=253
	Group string `json:"group,omitempty"`

	// Version has no effect: consumers get every version of the export's schema.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	Version string `json:"version,omitempty"`

	// Resource is the resource's plural. It cannot be changed.
	// +kubebuilder:validation:Pattern=`^[a-z]([-a-z0-9]*[a-z0-9])?$`
	// +kubebuilder:validation:MaxLength=63
	Resource string `json:"resource"`

	// LabelSelector chooses the objects. Without it all are shown.
	// +optional
	LabelSelector *metav1.LabelSelector `json:"labelSelector,omitempty"`

	// Identity is as for an APIExport. The server makes one if none is given.
	// +optional
	Identity *apis.Identity `json:"identity,omitempty"`
}

// GroupResource returns the resource that is cached.
func (s *ClusterCachedResourceSpec) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: s.Group, Resource: s.Resource}
}

// Phase says whether the objects can be shown.
// +kubebuilder:validation:Enum=Initializing;Ready;Deleting;Deleted
type Phase string

// The phases that the server sets.
const (
	PhaseInitializing Phase = "Initializing"
	PhaseReady        Phase = "Ready"
	PhaseDeleting     Phase = "Deleting"
)

// The conditions of the two kinds, besides those of an identity and a partition.
const (
	ResourceValid      = "ResourceValid"
	ReplicationStarted = "ReplicationStarted"
	APIExportValid     = "APIExportValid"
)

// ClusterCachedResourceStatus is set by the server.
type ClusterCachedResourceStatus struct {
	// IdentityHash is the SHA-256 of the identity. It is set once.
	// +optional
	IdentityHash string `json:"identityHash,omitempty"`

	// +optional
	ResourceCounts *ResourceCounts `json:"resourceCounts,omitempty"`

	// +optional
	Phase Phase `json:"phase,omitempty"`

	// +optional
	Conditions conditions.Conditions `json:"conditions,omitempty"`
}

// ResourceCounts count objects.
type ResourceCounts struct {
	// Cache counts those that an export can show.
	Cache int64 `json:"cache"`

	// Local counts those that the selector chooses.
	Local int64 `json:"local"`
}

// ClusterCachedResourceList is a list of ClusterCachedResource objects.
//
// +kubebuilder:object:root=true
type ClusterCachedResourceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []ClusterCachedResource `json:"items"`
}
