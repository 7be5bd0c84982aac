package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
)

// APIBinding serves an APIExport's resources in the workspace that it lives in.
// What this version cannot say travels in annotations, so either version can be used.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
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
	Reference v1alpha2.BindingReference `json:"reference"`
	// PermissionClaims accept or reject the export's claims.
	// +optional
	PermissionClaims []AcceptablePermissionClaim `json:"permissionClaims,omitempty"`
}

// AcceptablePermissionClaim is a claim with the consumer's answer. It has neither all
// nor resourceSelector if it chooses objects by label, which only v1alpha2 can say.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.all) && self.all && has(self.resourceSelector) && size(self.resourceSelector) > 0)",message="either \"all\" or \"resourceSelector\" must be set"
type AcceptablePermissionClaim struct {
	PermissionClaim `json:",inline"`

	// State is Accepted or Rejected.
	State v1alpha2.ClaimState `json:"state"`
}

// APIBindingStatus says what is served.
type APIBindingStatus struct {
	// Phase is Bound once every resource of the export has been served.
	// +optional
	Phase v1alpha2.BindingPhase `json:"phase,omitempty"`
	// APIExportClusterName is the id of the export's workspace.
	// +optional
	APIExportClusterName string `json:"apiExportClusterName,omitempty"`
	// BoundResources are the resources that this binding serves.
	// +optional
	// +listType=map
	// +listMapKey=group
	// +listMapKey=resource
	BoundResources []v1alpha2.BoundResource `json:"boundResources,omitempty"`
	// +optional
	Conditions conditions.Conditions `json:"conditions,omitempty"`
	// ExportPermissionClaims are the claims that the export makes.
	// +optional
	ExportPermissionClaims []PermissionClaim `json:"exportPermissionClaims,omitempty"`
	// AppliedPermissionClaims are those that are both made and accepted.
	// +optional
	AppliedPermissionClaims []PermissionClaim `json:"appliedPermissionClaims,omitempty"`
}

// APIBindingList is a list of APIBinding objects.
//
// +kubebuilder:object:root=true
type APIBindingList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []APIBinding `json:"items"`
}
