package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
)

const (
	// LogicalClusterName is the name of the one LogicalCluster in each workspace.
	LogicalClusterName = "cluster"
	// ClusterAnnotation holds, on every object, the id of the workspace it lives in.
	ClusterAnnotation = "kcp.io/cluster"
	// PathAnnotation holds a workspace's canonical path. The server keeps it
	// true on any object that carries the key.
	PathAnnotation = "kcp.io/path"
)

// Phase is a step in the life of a workspace.
//
// +kubebuilder:validation:Enum=Scheduling;Initializing;Ready;Unavailable;Inactive;Terminating;Deleting
type Phase string

// The phases of a workspace.
const (
	PhaseScheduling   Phase = "Scheduling"
	PhaseInitializing Phase = "Initializing"
	PhaseReady        Phase = "Ready"
	PhaseUnavailable  Phase = "Unavailable"
	PhaseInactive     Phase = "Inactive"
	PhaseTerminating  Phase = "Terminating"
	PhaseDeleting     Phase = "Deleting"
)

// Hook names an initializer or a terminator: "<workspace>:<type>" or "system:<name>".
//
// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9]*[a-z0-9])?(:[a-z0-9]([-a-z0-9]*[a-z0-9])?)+|system:.+)$`
type Hook string

// LogicalCluster describes the workspace that it lives in. A workspace exists
// for as long as this object does.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="URL",type=string,JSONPath=`.status.URL`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name == 'cluster'",message="a LogicalCluster must be named cluster"
type LogicalCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	// +kubebuilder:default={}
	Spec LogicalClusterSpec `json:"spec"`
	// +optional
	// +kubebuilder:default={}
	Status LogicalClusterStatus `json:"status"`
}

// LogicalClusterSpec records where a workspace came from.
type LogicalClusterSpec struct {
	// DirectlyDeletable lets ordinary users delete this object, not only its owner.
	// +optional
	// +kubebuilder:default=false
	DirectlyDeletable bool `json:"directlyDeletable"`
	// Owner is the Workspace that stands for this cluster in its parent.
	// +optional
	Owner *LogicalClusterOwner `json:"owner,omitempty"`
	// CreatedBy is the user who asked for the workspace.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="createdBy is immutable"
	CreatedBy *UserInfo `json:"createdBy,omitempty"`
	// Initializers must all finish before the workspace is Ready.
	// +optional
	Initializers []Hook `json:"initializers,omitempty"`
	// Terminators must all finish before the workspace's content is deleted.
	// +optional
	Terminators []Hook `json:"terminators,omitempty"`
}

// LogicalClusterOwner points at an object in another workspace.
type LogicalClusterOwner struct {
	// APIVersion is the owner's group and version.
	APIVersion string `json:"apiVersion"`
	// Resource is the plural of the owner's kind.
	Resource string `json:"resource"`
	// Name is the owner's name.
	Name string `json:"name"`
	// Namespace is empty for a cluster-scoped owner.
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// Cluster is the id of the workspace that holds the owner.
	Cluster string `json:"cluster"`
	// UID tells the owner from a later object of the same name.
	UID types.UID `json:"uid"`
}

// UserInfo is a user as the server authenticated them.
type UserInfo struct {
	// +optional
	Username string `json:"username,omitempty"`
	// +optional
	UID string `json:"uid,omitempty"`
	// +optional
	Groups []string `json:"groups,omitempty"`
	// +optional
	Extra map[string][]string `json:"extra,omitempty"`
}

// LogicalClusterStatus is the state of a workspace, seen from inside.
type LogicalClusterStatus struct {
	// URL reaches the workspace by its id.
	// +optional
	URL string `json:"URL,omitempty"`
	// Phase is the step that the workspace has reached.
	// +optional
	// +kubebuilder:default=Scheduling
	Phase Phase `json:"phase,omitempty"`
	// +optional
	Conditions conditions.Conditions `json:"conditions,omitempty"`
	// Initializers are those that have not finished yet.
	// +optional
	Initializers []Hook `json:"initializers,omitempty"`
	// Terminators are those that have not finished yet.
	// +optional
	Terminators []Hook `json:"terminators,omitempty"`
}

// LogicalClusterList is a list of LogicalCluster objects.
//
// +kubebuilder:object:root=true
type LogicalClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []LogicalCluster `json:"items"`
}
