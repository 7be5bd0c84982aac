package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
)

// Shard is one server, or one set of replicas, with an etcd of its own.
// Shards live in the root workspace.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Region",type=string,JSONPath=`.metadata.labels['region']`
// +kubebuilder:printcolumn:name="URL",type=string,JSONPath=`.spec.baseURL`
// +kubebuilder:printcolumn:name="External URL",type=string,JSONPath=`.spec.externalURL`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Schedulable",type=string,JSONPath=`.status.conditions[?(@.type=="Schedulable")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.status=="False")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Shard struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Spec ShardSpec `json:"spec,omitzero"`
	// +optional
	Status ShardStatus `json:"status,omitzero"`
}

// ShardSpec holds a shard's addresses.
type ShardSpec struct {
	// BaseURL reaches the shard directly.
	// +kubebuilder:validation:Format=uri
	// +kubebuilder:validation:MinLength=1
	BaseURL string `json:"baseURL"`
	// ExternalURL is the address that users are given. It defaults to baseURL.
	// +optional
	// +kubebuilder:validation:Format=uri
	// +kubebuilder:validation:MinLength=1
	ExternalURL string `json:"externalURL,omitempty"`
	// VirtualWorkspaceURL is the address of the shard's virtual workspaces. It defaults to baseURL.
	// +optional
	// +kubebuilder:validation:Format=uri
	// +kubebuilder:validation:MinLength=1
	VirtualWorkspaceURL string `json:"virtualWorkspaceURL,omitempty"`
}

// The conditions that the server keeps on a Shard. The last two are there only while they are false.
const (
	ShardReady             = "Ready"
	ShardSchedulable       = "Schedulable"
	ShardSettingsMatch     = "SettingsMatch"
	ShardCertificatesFresh = "CertificatesFresh"
)

// ShardStatus has the server's conditions. The capacity, and any other condition, are free for operators' use.
type ShardStatus struct {
	// +optional
	Capacity corev1.ResourceList `json:"capacity,omitempty"`
	// +optional
	Conditions conditions.Conditions `json:"conditions,omitempty"`
}

// ShardList is a list of Shard objects.
//
// +kubebuilder:object:root=true
type ShardList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Shard `json:"items"`
}
