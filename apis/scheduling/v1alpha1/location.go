package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Location is a group of the SyncTargets of its workspace, which tenants choose by its labels.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Resource",type=string,JSONPath=`.spec.resource.resource`
// +kubebuilder:printcolumn:name="Available",type=integer,JSONPath=`.status.availableInstances`
// +kubebuilder:printcolumn:name="Instances",type=integer,JSONPath=`.status.instances`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Location struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec LocationSpec `json:"spec"`
	// +optional
	Status LocationStatus `json:"status,omitzero"`
}

// GroupVersionResource names what a Location groups, which can only be SyncTargets.
type GroupVersionResource struct {
	// +optional
	// +kubebuilder:validation:Enum=workload.kcp.io
	Group string `json:"group,omitempty"`
	// +kubebuilder:validation:Enum=v1alpha1
	Version string `json:"version"`
	// +kubebuilder:validation:Enum=synctargets
	Resource string `json:"resource"`
}

// SyncTargets is the one valid GroupVersionResource.
var SyncTargets = GroupVersionResource{Group: "workload.kcp.io", Version: "v1alpha1", Resource: "synctargets"}

// LocationSpec chooses the targets.
type LocationSpec struct {
	Resource GroupVersionResource `json:"resource"`
	// InstanceSelector is matched against the labels of SyncTargets. An absent one matches none, and an empty one all.
	// +optional
	InstanceSelector *metav1.LabelSelector `json:"instanceSelector,omitempty"`
	// Description is for people.
	// +optional
	Description string `json:"description,omitempty"`
	// AvailableSelectorLabels tell people which labels they can select by.
	// +optional
	AvailableSelectorLabels []AvailableSelectorLabel `json:"availableSelectorLabels,omitempty"`
}

// AvailableSelectorLabel describes one label.
type AvailableSelectorLabel struct {
	Key    string   `json:"key"`
	Values []string `json:"values"`
	// +optional
	Description string `json:"description,omitempty"`
}

// LocationStatus counts the targets.
type LocationStatus struct {
	// Instances counts all that match.
	// +optional
	Instances *int32 `json:"instances,omitempty"`
	// AvailableInstances counts those that are ready and schedulable.
	// +optional
	AvailableInstances *int32 `json:"availableInstances,omitempty"`
}

// LocationList is a list of Location objects.
//
// +kubebuilder:object:root=true
type LocationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Location `json:"items"`
}
