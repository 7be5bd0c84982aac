package v1alpha1

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
)

// ManifestOfAnnotation names, as <workspace id>:<name>, the type whose manifests an object belongs to. Only the server sets it.
const ManifestOfAnnotation = "internal.tenancy.kcp.io/manifest-of"

// WorkspaceType decides what a new workspace contains and where in the tree it may stand.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
type WorkspaceType struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Spec WorkspaceTypeSpec `json:"spec,omitzero"`
	// +optional
	Status WorkspaceTypeStatus `json:"status,omitzero"`
}

// WorkspaceTypeSpec is what a type gives to, and asks of, its workspaces.
type WorkspaceTypeSpec struct {
	// Initializer holds new workspaces in Initializing until this type's controller releases them.
	// +optional
	Initializer bool `json:"initializer,omitempty"`
	// Terminator holds deleted workspaces in Terminating until this type's controller releases them.
	// +optional
	Terminator bool `json:"terminator,omitempty"`
	// Extend lists the types whose hooks, limits, bindings and manifests this one takes on.
	// +optional
	Extend WorkspaceTypeExtension `json:"extend,omitzero"`
	// AdditionalWorkspaceLabels are put on each new Workspace that lacks the key.
	// +optional
	AdditionalWorkspaceLabels map[string]string `json:"additionalWorkspaceLabels,omitempty"`
	// DefaultChildWorkspaceType is the type of children that name none.
	// +optional
	// +kubebuilder:default={name:universal,path:root}
	DefaultChildWorkspaceType *WorkspaceTypeReference `json:"defaultChildWorkspaceType,omitempty"`
	// LimitAllowedChildren restricts the types of this type's children.
	// +optional
	LimitAllowedChildren *WorkspaceTypeSelector `json:"limitAllowedChildren,omitempty"`
	// LimitAllowedParents restricts the types of this type's parent.
	// +optional
	LimitAllowedParents *WorkspaceTypeSelector `json:"limitAllowedParents,omitempty"`
	// DefaultAPIBindings are bound in each new workspace.
	// +optional
	DefaultAPIBindings []APIExportReference `json:"defaultAPIBindings,omitempty"`
	// DefaultAPIBindingLifecycle says whether existing workspaces follow changes
	// to defaultAPIBindings. Unset means InitializeOnly.
	// +optional
	DefaultAPIBindingLifecycle APIBindingLifecycle `json:"defaultAPIBindingLifecycle,omitempty"`
	// Manifests are objects that each workspace gets before it is ready. They follow changes to
	// this list, and nobody can change or delete them in the workspace. They can be Namespaces,
	// ConfigMaps, ResourceQuotas, roles, admission policies, and the bindings of both.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	Manifests []runtime.RawExtension `json:"manifests,omitempty"`
	// InitializerPermissions are all that the initializer may do in a new
	// workspace. Without any it acts as the workspace's creator.
	// +optional
	InitializerPermissions []rbacv1.PolicyRule `json:"initializerPermissions,omitempty"`
	// TerminatorPermissions are the same for the terminator.
	// +optional
	TerminatorPermissions []rbacv1.PolicyRule `json:"terminatorPermissions,omitempty"`
	// AuthenticationConfigurations name further issuers of users for the workspaces of this very type.
	// A change reaches existing workspaces. Whoever controls an issuer can be anyone in them.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	AuthenticationConfigurations []AuthenticationConfigurationReference `json:"authenticationConfigurations,omitempty"`
}

// APIBindingLifecycle says for how long the server looks after default bindings.
//
// +kubebuilder:validation:Enum=InitializeOnly;Maintain
type APIBindingLifecycle string

// The life cycles of default bindings.
const (
	APIBindingLifecycleInitializeOnly APIBindingLifecycle = "InitializeOnly"
	APIBindingLifecycleMaintain       APIBindingLifecycle = "Maintain"
)

// WorkspaceTypeExtension lists base types.
type WorkspaceTypeExtension struct {
	// With are the base types.
	// +optional
	With []WorkspaceTypeReference `json:"with,omitempty"`
}

// WorkspaceTypeSelector allows no types, or those listed and all that extend them.
//
// +kubebuilder:validation:XValidation:rule="(has(self.none) && self.none) != has(self.types)",message="exactly one of none and types must be set"
type WorkspaceTypeSelector struct {
	// None allows no type at all.
	// +optional
	None bool `json:"none,omitempty"`
	// Types are the allowed types, each with the path or id of its workspace.
	// +optional
	// +kubebuilder:validation:MinItems=1
	Types []WorkspaceTypeReference `json:"types,omitempty"`
}

// APIExportReference points at an APIExport.
type APIExportReference struct {
	// Path is the export's workspace. Empty means the type's own.
	// +optional
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(:[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Path string `json:"path,omitempty"`
	// Export is the export's name.
	Export string `json:"export"`
}

// WorkspaceTypeStatus tells a type's controllers where to connect.
type WorkspaceTypeStatus struct {
	// +optional
	Conditions conditions.Conditions `json:"conditions,omitempty"`
	// VirtualWorkspaces are the URLs for the initializer and the terminator, on each shard.
	// +optional
	VirtualWorkspaces []VirtualWorkspace `json:"virtualWorkspaces,omitempty"`
}

// VirtualWorkspace is one URL for a type's controller.
type VirtualWorkspace struct {
	// URL is the base to which /clusters/<id or *> is added.
	URL string `json:"url"`
	// Type is initializing or terminating.
	// +optional
	// +kubebuilder:validation:Enum=initializing;terminating
	Type string `json:"type,omitempty"`
}

// WorkspaceTypeList is a list of WorkspaceType objects.
//
// +kubebuilder:object:root=true
type WorkspaceTypeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []WorkspaceType `json:"items"`
}
