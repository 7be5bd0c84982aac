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
// +kubebuilder:printcolumn:name="Workspaces",type=string,JSONPath=`.status.used.workspaces`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Shard struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Spec ShardSpec `json:"spec,omitzero"`
	// +optional
	Status ShardStatus `json:"status,omitzero"`
}

// ShardSpec holds a shard's addresses and limits.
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

	// ResourceLimits bound what the shard is given. What it holds already stays.
	// +optional
	ResourceLimits *ShardResourceLimits `json:"resourceLimits,omitempty"`
}

// ResourceWorkspaces counts a shard's LogicalClusters. It is the only resource that can be limited.
const ResourceWorkspaces corev1.ResourceName = "workspaces"

// ShardResourceLimits are a shard's limits, each by the name of its resource: workspaces.
type ShardResourceLimits struct {
	// Soft limits, once they are reached, make other shards be preferred.
	// +optional
	Soft corev1.ResourceList `json:"soft,omitempty"`

	// Hard limits, once they are reached, keep new workspaces away.
	// +optional
	Hard corev1.ResourceList `json:"hard,omitempty"`
}

// Workspaces returns the limits on workspaces, or nil for one that is not set. The receiver may be nil.
func (l *ShardResourceLimits) Workspaces() (soft, hard *int64) {
	if l == nil {
		return nil, nil
	}
	if quantity, set := l.Soft[ResourceWorkspaces]; set {
		soft = new(quantity.Value())
	}
	if quantity, set := l.Hard[ResourceWorkspaces]; set {
		hard = new(quantity.Value())
	}
	return soft, hard
}

// The conditions that the server keeps on a Shard. The last two are there only while they are false.
const (
	ShardReady             = "Ready"
	ShardSchedulable       = "Schedulable"
	ShardSettingsMatch     = "SettingsMatch"
	ShardCertificatesFresh = "CertificatesFresh"
)

// ShardResourceLimitsApplied is there while a Shard has limits, and true once its server has confirmed them.
const ShardResourceLimitsApplied = "ResourceLimitsApplied"

// ShardStatus has the server's conditions. The capacity, and any other condition, are free for operators' use.
type ShardStatus struct {
	// +optional
	Capacity corev1.ResourceList `json:"capacity,omitempty"`

	// Used is what the shard holds. A lone shard without limits does not report it.
	// +optional
	Used corev1.ResourceList `json:"used,omitempty"`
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
