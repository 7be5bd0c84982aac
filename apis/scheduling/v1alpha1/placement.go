package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
)

// Placement has some namespaces of its workspace run in a provider's Location, each on one SyncTarget.
// That target then sees their workloads, and the Secrets and ConfigMaps that those name.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Workspace",type=string,JSONPath=`.spec.locationWorkspace`
// +kubebuilder:printcolumn:name="Location",type=string,JSONPath=`.status.selectedLocation.locationName`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Scheduled",type=string,JSONPath=`.status.conditions[?(@.type=="Scheduled")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.status=="False")].message`
type Placement struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec PlacementSpec `json:"spec"`
	// +optional
	Status PlacementStatus `json:"status,omitzero"`
}

// PlacementSpec chooses the namespaces and their Location.
type PlacementSpec struct {
	LocationResource GroupVersionResource `json:"locationResource"`
	// LocationWorkspace is the path of the provider's workspace, or empty for this one. It cannot be changed.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	LocationWorkspace string `json:"locationWorkspace,omitempty"`
	// LocationSelectors are matched against the labels of Locations. One that any of them matches is selected.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	LocationSelectors []metav1.LabelSelector `json:"locationSelectors,omitempty"`
	// NamespaceSelector is matched against the labels of namespaces. An absent one matches none, and an empty one all.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
}

// PlacementPhase says how far a Placement has come.
//
// +kubebuilder:validation:Enum=Pending;Unbound;Bound
type PlacementPhase string

// The phases.
const (
	// PlacementPending has no Location.
	PlacementPending PlacementPhase = "Pending"
	// PlacementUnbound has a Location, and matches no namespace.
	PlacementUnbound PlacementPhase = "Unbound"
	// PlacementBound has both.
	PlacementBound PlacementPhase = "Bound"
)

// The conditions.
const (
	// PlacementReady says that a Location is selected.
	PlacementReady = "Ready"
	// PlacementScheduled says that the Location has a target which can take namespaces.
	PlacementScheduled = "Scheduled"
	// NamespaceScheduled is a condition of Namespaces. It says that one has a target, and its reason why it moves or cannot.
	NamespaceScheduled = "NamespaceScheduled"
)

// PlacementStatus is written by the server alone.
type PlacementStatus struct {
	// +optional
	Phase PlacementPhase `json:"phase,omitempty"`
	// SelectedLocation stays the same for as long as it matches, unless the Placement is Unbound.
	// +optional
	SelectedLocation *LocationReference `json:"selectedLocation,omitempty"`
	// +optional
	Conditions conditions.Conditions `json:"conditions,omitempty"`
}

// LocationReference names a Location.
type LocationReference struct {
	Path         string `json:"path"`
	LocationName string `json:"locationName"`
}

// PlacementList is a list of Placement objects.
//
// +kubebuilder:object:root=true
type PlacementList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Placement `json:"items"`
}
