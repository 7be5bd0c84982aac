package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
)

// Partition is a set of shards, chosen by label.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:printcolumn:name="Owner",type=string,JSONPath=`.metadata.ownerReferences[*].name`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Partition struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Spec PartitionSpec `json:"spec,omitzero"`
}

// PartitionSpec chooses the shards.
type PartitionSpec struct {
	// Selector is matched against the labels of Shards.
	// +optional
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
}

// PartitionSet asks for one Partition for each combination of some shard labels.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Count",type=string,JSONPath=`.status.count`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type PartitionSet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Spec PartitionSetSpec `json:"spec,omitzero"`
	// +optional
	Status PartitionSetStatus `json:"status,omitzero"`
}

// PartitionSetSpec says which shards to divide, and by what.
type PartitionSetSpec struct {
	// Dimensions are the label keys to divide by.
	// +optional
	Dimensions []string `json:"dimensions,omitempty"`
	// ShardSelector narrows the shards that are divided.
	// +optional
	ShardSelector *metav1.LabelSelector `json:"shardSelector,omitempty"`
}

// PartitionSetStatus reports on the partitions.
type PartitionSetStatus struct {
	// Count is the number of partitions.
	// +optional
	Count int32 `json:"count,omitempty"`
	// +optional
	Conditions conditions.Conditions `json:"conditions,omitempty"`
}

// PartitionList is a list of Partition objects.
//
// +kubebuilder:object:root=true
type PartitionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Partition `json:"items"`
}

// PartitionSetList is a list of PartitionSet objects.
//
// +kubebuilder:object:root=true
type PartitionSetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []PartitionSet `json:"items"`
}
