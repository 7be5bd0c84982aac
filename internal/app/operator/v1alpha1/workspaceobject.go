package v1alpha1

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// WorkspaceObject keeps one object of any kind in one workspace.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=RootShard,type=string,JSONPath=`.spec.rootShard.ref.name`
// +kubebuilder:printcolumn:name=Workspace,type=string,JSONPath=`.spec.workspace.path`
// +kubebuilder:printcolumn:name=Kind,type=string,JSONPath=`.spec.manifest.kind`
// +kubebuilder:printcolumn:name=Target,type=string,JSONPath=`.spec.manifest.metadata.name`
// +kubebuilder:printcolumn:name=Synced,type=string,JSONPath=`.status.conditions[?(@.type=="Synced")].status`
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Status,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type WorkspaceObject struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec WorkspaceObjectSpec `json:"spec"`
	// +kubebuilder:default={}
	Status WorkspaceObjectStatus `json:"status,omitempty"`
}

// WorkspaceObjectSpec says what is kept where. Together with the manifest's
// group, kind, namespace and name, rootShard and workspace name the target, which cannot be changed.
type WorkspaceObjectSpec struct {
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the installation cannot be changed: make a new WorkspaceObject"
	RootShard Installation `json:"rootShard"`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="the workspace cannot be changed: make a new WorkspaceObject"
	Workspace WorkspaceReference `json:"workspace"`

	// ManagementPolicies say what the operator may do to the target. It always observes: [Observe] and [] allow nothing else.
	//
	// +optional
	// +listType=set
	// +kubebuilder:default={"*"}
	// +kubebuilder:validation:MaxItems=5
	// +kubebuilder:validation:XValidation:rule="size(self) == 1 || !('*' in self)",message="* cannot stand beside another policy"
	ManagementPolicies Policies `json:"managementPolicies"` // no omitempty: [] would come back as the default

	// Adopt lets the policy Delete cover a target that this WorkspaceObject has found and not created. Policies without Create imply it.
	Adopt bool `json:"adopt,omitempty"`

	// Manifest is the target, as kubectl would apply it.
	//
	// +kubebuilder:pruning:PreserveUnknownFields
	// +kubebuilder:validation:EmbeddedResource
	// +kubebuilder:validation:XValidation:rule="has(self.metadata) && has(self.metadata.name) && self.metadata.name != ''",message="the manifest needs metadata.name"
	// +kubebuilder:validation:XValidation:rule="self.kind == oldSelf.kind && self.metadata.name == oldSelf.metadata.name",message="the manifest's kind and name cannot be changed: make a new WorkspaceObject"
	// +kubebuilder:validation:XValidation:rule="self.apiVersion.substring(0, self.apiVersion.indexOf('/') + 1) == oldSelf.apiVersion.substring(0, oldSelf.apiVersion.indexOf('/') + 1)",message="the manifest's API group cannot be changed: make a new WorkspaceObject"
	Manifest runtime.RawExtension `json:"manifest"`
}

// Installation says how a Coppice or kcp is reached.
//
// +kubebuilder:validation:XValidation:rule="has(self.ref) != has(self.kubeconfigSecretRef)",message="give either ref or kubeconfigSecretRef"
type Installation struct {
	// Ref names a RootShard.
	Ref *Reference `json:"ref,omitempty"`
	// KubeconfigSecretRef names a kubeconfig with inline credentials. The key is "kubeconfig" by default.
	KubeconfigSecretRef *KeyReference `json:"kubeconfigSecretRef,omitempty"`
}

// WorkspaceReference names a workspace.
type WorkspaceReference struct {
	// Path is a workspace's path or id, such as root:org:team.
	//
	// +kubebuilder:validation:XValidation:rule="!self.startsWith('system:')",message="a system: workspace belongs to one shard, and cannot be managed"
	Path Path `json:"path"`
}

// Path is a workspace's path or id.
//
// +kubebuilder:validation:MaxLength=1536
// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?(:[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)*$`
type Path string

// Policy allows one kind of action on a target.
//
// +kubebuilder:validation:Enum="*";Observe;Create;Update;Delete
type Policy string

// The policies that allow a write.
const (
	All    Policy = "*"
	Create Policy = "Create"
	Update Policy = "Update"
	Delete Policy = "Delete"
)

// Policies are a set.
type Policies []Policy

// Allow reports whether the action is among them.
func (p Policies) Allow(action Policy) bool {
	return slices.Contains(p, action) || slices.Contains(p, All)
}

// AllowWrites reports whether they allow more than to observe.
func (p Policies) AllowWrites() bool { return p.Allow(Create) || p.Allow(Update) || p.Allow(Delete) }

// WorkspaceObjectStatus holds no copy of the target, which could be a Secret.
type WorkspaceObjectStatus struct {
	Progress `json:",inline"`
	// Target is recorded before the first write, and deletion follows it.
	Target *Target `json:"target,omitempty"`
	// AppliedDigest stands for the generation and the fields that were last applied, so that a restart need not apply them again.
	AppliedDigest string `json:"appliedDigest,omitempty"`
}

// Target identifies the object in the workspace.
type Target struct {
	// Cluster is the workspace's id. It is empty if the credentials may not read its LogicalCluster.
	Cluster string `json:"cluster,omitempty"`
	// Path is the workspace's canonical path.
	Path string `json:"path,omitempty"`
	// ClusterUID tells the workspace from those of other installations too.
	ClusterUID string `json:"clusterUID"`
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
	// UID is empty while the object does not exist.
	UID string `json:"uid,omitempty"`
	// Claimed says that this WorkspaceObject is the target's one writer.
	Claimed bool `json:"claimed,omitempty"`
	// Created says that this WorkspaceObject has created the object or, while there is no UID, is about to.
	Created bool `json:"created,omitempty"`
}

// WorkspaceObjectList is a list.
//
// +kubebuilder:object:root=true
type WorkspaceObjectList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []WorkspaceObject `json:"items"`
}
