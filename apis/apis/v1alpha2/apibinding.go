package v1alpha2

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
)

// ExportLabel is equal on two bindings if they point at the same export, however each spells its path. The server sets it.
const ExportLabel = "internal.apis.kcp.io/export"

// APIBinding serves an APIExport's resources in the workspace that it lives in.
// Deleting it deletes the objects of those resources.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
// +kubebuilder:storageversion
// +kubebuilder:printcolumn:name="Export",type=string,JSONPath=`.spec.reference.export.name`
// +kubebuilder:printcolumn:name="Path",type=string,JSONPath=`.spec.reference.export.path`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.status=="False")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.status=="False")].message`
type APIBinding struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec APIBindingSpec `json:"spec"`
	// +optional
	Status APIBindingStatus `json:"status,omitzero"`
}

// APIBindingSpec names the export and answers its claims.
type APIBindingSpec struct {
	// Reference names the export. It cannot be changed.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="APIExport reference must not be changed"
	Reference BindingReference `json:"reference"`
	// PermissionClaims accept or reject the export's claims.
	// +optional
	// +listType=map
	// +listMapKey=group
	// +listMapKey=resource
	// +listMapKey=identityHash
	PermissionClaims []AcceptablePermissionClaim `json:"permissionClaims,omitempty"`
}

// BindingReference says what is bound.
type BindingReference struct {
	// Export is the APIExport to bind.
	Export ExportReference `json:"export"`
}

// ExportReference points at an APIExport.
type ExportReference struct {
	// Path is the path or id of the export's workspace. Empty means this one.
	// +optional
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(:[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Path string `json:"path,omitempty"`
	// Name is the export's name.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
}

// ScopedPermissionClaim is a claim narrowed to some objects.
type ScopedPermissionClaim struct {
	PermissionClaim `json:",inline"`

	// Selector chooses the objects that the claim covers.
	Selector PermissionClaimSelector `json:"selector"`
}

// ClaimState is a consumer's answer to a claim.
//
// +kubebuilder:validation:Enum=Accepted;Rejected
type ClaimState string

// The answers to a claim.
const (
	ClaimAccepted ClaimState = "Accepted"
	ClaimRejected ClaimState = "Rejected"
)

// AcceptablePermissionClaim is a claim with the consumer's answer.
type AcceptablePermissionClaim struct {
	ScopedPermissionClaim `json:",inline"`

	// State is Accepted or Rejected.
	State ClaimState `json:"state"`
}

// BindingPhase says whether a binding's resources are served yet.
//
// +kubebuilder:validation:Enum="";Binding;Bound
type BindingPhase string

// The phases of a binding. It never goes back from Bound.
const (
	PhaseBinding BindingPhase = "Binding"
	PhaseBound   BindingPhase = "Bound"
)

// APIBindingStatus says what is served.
type APIBindingStatus struct {
	// Phase is Bound once every resource of the export has been served.
	// +optional
	Phase BindingPhase `json:"phase,omitempty"`
	// APIExportClusterName is the id of the export's workspace.
	// +optional
	APIExportClusterName string `json:"apiExportClusterName,omitempty"`
	// BoundResources are the resources that this binding serves.
	// +optional
	// +listType=map
	// +listMapKey=group
	// +listMapKey=resource
	BoundResources []BoundResource `json:"boundResources,omitempty"`
	// +optional
	Conditions conditions.Conditions `json:"conditions,omitempty"`
	// ExportPermissionClaims are the claims that the export makes.
	// +optional
	ExportPermissionClaims []PermissionClaim `json:"exportPermissionClaims,omitempty"`
	// AppliedPermissionClaims are those that are both made and accepted.
	// +optional
	// +listType=map
	// +listMapKey=group
	// +listMapKey=resource
	// +listMapKey=identityHash
	AppliedPermissionClaims []ScopedPermissionClaim `json:"appliedPermissionClaims,omitempty"`
}

// BoundResource is one served resource.
type BoundResource struct {
	// Group is the resource's API group.
	Group string `json:"group"`
	// Resource is the resource's plural.
	Resource string `json:"resource"`
	// Schema is the schema that it is served with.
	Schema BoundSchema `json:"schema"`
	// StorageVersions are those in which this workspace's objects may be stored. A migration shortens the list.
	// +optional
	// +listType=set
	StorageVersions []string `json:"storageVersions,omitempty"`
}

// BoundSchema identifies an APIResourceSchema and its export.
type BoundSchema struct {
	// Name is the schema's name.
	Name string `json:"name"`
	// UID is the schema's UID.
	UID string `json:"UID"`
	// IdentityHash is the export's identity.
	IdentityHash string `json:"identityHash"`
}

// APIBindingList is a list of APIBinding objects.
//
// +kubebuilder:object:root=true
type APIBindingList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []APIBinding `json:"items"`
}
