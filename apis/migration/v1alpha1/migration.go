package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
)

// LogicalClusterMigration moves one workspace to another shard. Deleting it before the phase OriginCleanup aborts the move.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Logical Cluster",type=string,JSONPath=`.spec.logicalCluster`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Destination",type=string,JSONPath=`.spec.destinationShard`
// +kubebuilder:printcolumn:name="Entries Copied",type=integer,JSONPath=`.status.entriesCopied`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type LogicalClusterMigration struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="spec is immutable"
	Spec LogicalClusterMigrationSpec `json:"spec"`
	// +optional
	// +kubebuilder:default={}
	Status LogicalClusterMigrationStatus `json:"status,omitzero"`
}

// LogicalClusterMigrationSpec says what goes where.
type LogicalClusterMigrationSpec struct {
	// LogicalCluster is the id of the workspace, not its path.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`
	LogicalCluster string `json:"logicalCluster"`
	// DestinationShard is the name of a Shard.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	DestinationShard string `json:"destinationShard"`
}

// Phase is how far a migration has come.
//
// +kubebuilder:validation:Enum=Preparing;Migrating;OriginCleanup;DestinationFinalize;Completed;Failed
type Phase string

// The phases. Completed and Failed are final.
const (
	PhasePreparing Phase = "Preparing"
	PhaseMigrating Phase = "Migrating"
	// PhaseDestinationFinalize follows the commit point, and lasts until the destination serves the workspace.
	PhaseDestinationFinalize Phase = "DestinationFinalize"
	PhaseOriginCleanup       Phase = "OriginCleanup"
	PhaseCompleted           Phase = "Completed"
	PhaseFailed              Phase = "Failed"
)

// Final reports whether nothing more will happen.
func (p Phase) Final() bool { return p == PhaseCompleted || p == PhaseFailed }

// The conditions.
const (
	OriginReady   = "OriginReady"
	DataCopied    = "DataCopied"
	OriginCleaned = "OriginCleaned"
	Completed     = "Completed"
)

// LogicalClusterMigrationStatus is written by the server.
type LogicalClusterMigrationStatus struct {
	// +optional
	// +kubebuilder:default=Preparing
	Phase Phase `json:"phase,omitempty"`
	// OriginShard is the one that the workspace was on.
	// +optional
	OriginShard string `json:"originShard,omitempty"`
	// EntriesCopied counts the keys that the destination has stored.
	// +optional
	EntriesCopied int64 `json:"entriesCopied,omitempty"`
	// +optional
	Conditions conditions.Conditions `json:"conditions,omitempty"`
}

// LogicalClusterMigrationList is a list of LogicalClusterMigrations.
//
// +kubebuilder:object:root=true
type LogicalClusterMigrationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []LogicalClusterMigration `json:"items"`
}
