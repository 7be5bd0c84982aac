package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/apis/apis/v1alpha2"
)

// APIExport offers resources for other workspaces to bind. What this version
// cannot say travels in annotations, so either version can be used.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="IdentityValid")].status`
type APIExport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Spec APIExportSpec `json:"spec,omitzero"`
	// +optional
	Status v1alpha2.APIExportStatus `json:"status,omitzero"`
}

// APIExportSpec says what is offered, and what is asked in return.
type APIExportSpec struct {
	// LatestResourceSchemas name the offered APIResourceSchemas, in the export's workspace.
	// +optional
	// +listType=set
	LatestResourceSchemas []string `json:"latestResourceSchemas,omitempty"`
	// Identity is the secret that keeps this export's objects apart from those
	// of other exports. The server makes one if none is given.
	// +optional
	Identity *v1alpha2.Identity `json:"identity,omitempty"`
	// MaximalPermissionPolicy caps what consumers may do with the offered resources.
	// +optional
	MaximalPermissionPolicy *v1alpha2.MaximalPermissionPolicy `json:"maximalPermissionPolicy,omitempty"`
	// PermissionClaims ask consumers for access to other resources of theirs.
	// +optional
	// +listType=map
	// +listMapKey=group
	// +listMapKey=resource
	// +kubebuilder:validation:items:XValidation:rule="(has(self.all) && self.all) != (has(self.resourceSelector) && size(self.resourceSelector) > 0)",message="either \"all\" or \"resourceSelector\" must be set"
	PermissionClaims []PermissionClaim `json:"permissionClaims,omitempty"`
	// Roles are what consumers can grant on the offered resources. Without any, view reads them all, and edit and admin also write them.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=16
	Roles []v1alpha2.ExportRole `json:"roles,omitempty"`
}

// PermissionClaim asks for access to one resource in each consumer.
type PermissionClaim struct {
	// Group is the claimed resource's API group.
	// +optional
	// +kubebuilder:default=""
	Group string `json:"group"`
	// Resource is the claimed resource's plural, or a subresource as in serviceaccounts/token.
	// +kubebuilder:validation:Pattern=`^[a-z][-a-z0-9]*[a-z0-9](/[a-z][-a-z0-9]*[a-z0-9])?$`
	Resource string `json:"resource"`
	// IdentityHash names the export of a resource that is not built in.
	// +optional
	IdentityHash string `json:"identityHash,omitempty"`
	// All claims every object.
	// +optional
	All bool `json:"all,omitempty"`
	// ResourceSelector claims only the objects that one of its entries names.
	// +optional
	ResourceSelector []ResourceSelector `json:"resourceSelector,omitempty"`
}

// ResourceSelector names some objects.
//
// +kubebuilder:validation:XValidation:rule="has(self.__namespace__) || has(self.name)",message="at least one field must be set"
type ResourceSelector struct {
	// Name is that of an object.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name,omitempty"`
	// Namespace is that of the objects.
	// +optional
	// +kubebuilder:validation:MinLength=1
	Namespace string `json:"namespace,omitempty"`
}

// APIExportList is a list of APIExport objects.
//
// +kubebuilder:object:root=true
type APIExportList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []APIExport `json:"items"`
}
