package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
)

// SyncTarget is a Kubernetes cluster on which tenants' namespaces can be placed. An agent in that cluster runs their workloads.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Schedulable",type=string,JSONPath=`.status.conditions[?(@.type=="Schedulable")].status`
// +kubebuilder:printcolumn:name="Heartbeat",type=date,JSONPath=`.status.lastSyncerHeartbeatTime`
// +kubebuilder:printcolumn:name="Orphans",type=integer,JSONPath=`.status.orphans`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.status=="False")].message`
type SyncTarget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	// +kubebuilder:default={}
	Spec SyncTargetSpec `json:"spec"`
	// +optional
	Status SyncTargetStatus `json:"status,omitzero"`
}

// DefaultExport is the name of the export that has Deployments, Services and the other stock kinds.
const DefaultExport = "kubernetes"

// SyncTargetSpec says what the cluster takes, and on what terms.
type SyncTargetSpec struct {
	// Unschedulable keeps new namespaces away. Those that are there stay.
	// +optional
	// +kubebuilder:default=false
	Unschedulable bool `json:"unschedulable"`
	// EvictAfter is the time from which namespaces are moved to other targets.
	// +optional
	EvictAfter *metav1.Time `json:"evictAfter,omitempty"`
	// EvictVolumes has an eviction move the namespaces with volumes too, whose data is then lost.
	// It also allows the deletion of a target that still has namespaces.
	// +optional
	EvictVolumes bool `json:"evictVolumes,omitempty"`
	// SupportedAPIExports are the exports of this workspace whose namespaced resources are synced.
	// +optional
	// +kubebuilder:default={{export: kubernetes}}
	// +kubebuilder:validation:MaxItems=32
	SupportedAPIExports []ExportReference `json:"supportedAPIExports,omitzero"`
	// Cells describe the cluster's network or storage to other programs. The scheduler does not read them.
	// +optional
	Cells map[string]string `json:"cells,omitempty"`
	// NamespaceQuota is the ResourceQuota of each tenant's namespace in the cluster.
	// +optional
	// +kubebuilder:default={pods: "100", services: "50", persistentvolumeclaims: "20", "requests.storage": "200Gi"}
	NamespaceQuota corev1.ResourceList `json:"namespaceQuota,omitzero"`
	// Allow is the provider's consent to what reaches beyond a tenant's namespaces.
	// +optional
	Allow Consent `json:"allow,omitzero"`
}

// ExportReference names an APIExport.
type ExportReference struct {
	// Path can only be that of the target's own workspace, which is the default.
	// +optional
	Path string `json:"path,omitempty"`
	// Export is its name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Export string `json:"export"`
}

// Consent lists what tenants may ask of the cluster. The agent refuses an object that asks for anything else.
type Consent struct {
	// NodePorts allows Services of the type NodePort, and a choice of the port.
	// +optional
	NodePorts bool `json:"nodePorts,omitempty"`
	// LoadBalancers allows Services of the type LoadBalancer.
	// +optional
	LoadBalancers bool `json:"loadBalancers,omitempty"`
	// ExternalNames allows Services of the type ExternalName. Some Ingress controllers follow those to any address.
	// +optional
	ExternalNames bool `json:"externalNames,omitempty"`
	// ExternalIPs are the ranges for a Service's externalIPs and loadBalancerIP.
	// +optional
	// +kubebuilder:validation:items:Format=cidr
	ExternalIPs []string `json:"externalIPs,omitempty"`
	// IngressHosts are names, or patterns such as *.{workspace}.apps.example.com, in which {workspace} stands for the tenant's id. A lone * allows every host, and rules without one.
	// +optional
	IngressHosts []string `json:"ingressHosts,omitempty"`
	// HostPaths are the directories of a node that pods may mount. Pod Security still refuses them until the cluster's admin relabels the namespace.
	// +optional
	// +kubebuilder:validation:items:Pattern=`^/`
	HostPaths []string `json:"hostPaths,omitempty"`
	// Tolerations are the keys of the taints that pods may tolerate.
	// +optional
	Tolerations []string `json:"tolerations,omitempty"`
	// PriorityClasses are those that pods may name.
	// +optional
	PriorityClasses []string `json:"priorityClasses,omitempty"`
	// Annotations are the prefixes of the annotations that travel with the stock kinds.
	// +optional
	Annotations []string `json:"annotations,omitempty"`
}

// The conditions of a SyncTarget.
const (
	// Ready repeats the first of HeartbeatHealthy, SyncerReady and APIImporterReady that is not true.
	Ready = "Ready"
	// HeartbeatHealthy says that the agent has reported lately, by the server's clock.
	HeartbeatHealthy = "HeartbeatHealthy"
	// SyncerReady says that the agent can reach its cluster.
	SyncerReady = "SyncerReady"
	// APIImporterReady says that the agent has looked the resources up in its cluster.
	APIImporterReady = "APIImporterReady"
	// SyncerAuthorized says that the agent has the rights that it needs in its cluster.
	SyncerAuthorized = "SyncerAuthorized"
	// ObjectsSynced is false while some objects have no copy, or an outdated one. It names one, and does not count for Ready.
	ObjectsSynced = "ObjectsSynced"
	// Schedulable is false with the reason Cordoned or Evicting.
	Schedulable = "Schedulable"
)

// The reasons of a false Schedulable.
const (
	Cordoned = "Cordoned"
	Evicting = "Evicting"
)

// SyncTargetStatus is written by the server and by the agent.
type SyncTargetStatus struct {
	// SyncedResources are those of the supported exports. The agent gives each its state.
	// +optional
	SyncedResources []SyncedResource `json:"syncedResources,omitempty"`
	// VirtualWorkspaces are the URLs of the target's view: on its own shard, and on each other that has namespaces for it.
	// +optional
	VirtualWorkspaces []VirtualWorkspace `json:"virtualWorkspaces,omitempty"`
	// LastSyncerHeartbeatTime is when the agent last wrote this field. The server replaces the value by its own time.
	// +optional
	LastSyncerHeartbeatTime *metav1.Time `json:"lastSyncerHeartbeatTime,omitempty"`
	// HeartbeatInterval is how often the agent is to do that.
	// +optional
	HeartbeatInterval metav1.Duration `json:"heartbeatInterval,omitzero"`
	// Orphans counts the copies whose originals cannot be found. "coppice agent prune" deletes them.
	// +optional
	Orphans int64 `json:"orphans"`
	// Capacity is for other programs to fill in. The scheduler does not read it.
	// +optional
	Capacity corev1.ResourceList `json:"capacity,omitempty"`
	// Allocatable is for other programs to fill in. The scheduler does not read it.
	// +optional
	Allocatable corev1.ResourceList `json:"allocatable,omitempty"`
	// +optional
	Conditions conditions.Conditions `json:"conditions,omitempty"`
}

// ResourceState says whether the cluster can take a resource.
//
// +kubebuilder:validation:Enum=Pending;Accepted;Incompatible
type ResourceState string

// The states.
const (
	ResourcePending      ResourceState = "Pending"
	ResourceAccepted     ResourceState = "Accepted"
	ResourceIncompatible ResourceState = "Incompatible"
)

// SyncedResource is one resource of a supported export.
type SyncedResource struct {
	// +optional
	Group    string `json:"group,omitempty"`
	Resource string `json:"resource"`
	// Versions are those that the export serves, with the stored one first.
	Versions []string `json:"versions"`
	// IdentityHash is that of the export.
	// +optional
	IdentityHash string `json:"identityHash,omitempty"`
	// +optional
	// +kubebuilder:default=Pending
	State ResourceState `json:"state,omitempty"`
	// Message says why the resource is Incompatible.
	// +optional
	Message string `json:"message,omitempty"`
}

// GroupResource returns the resource's name.
func (r SyncedResource) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: r.Group, Resource: r.Resource}
}

// VirtualWorkspace is the target's view on one shard.
type VirtualWorkspace struct {
	// Shard is the name of that shard.
	Shard string `json:"shard"`
	// SyncerURL is followed by /clusters/ and a workspace's id, or *.
	SyncerURL string `json:"syncerURL"`
}

// SyncTargetList is a list of SyncTarget objects.
//
// +kubebuilder:object:root=true
type SyncTargetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []SyncTarget `json:"items"`
}
