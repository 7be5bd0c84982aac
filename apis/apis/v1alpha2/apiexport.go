package v1alpha2

import (
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
)

// APIExport offers resources for other workspaces to bind.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:subresource:status
// +kubebuilder:storageversion
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type APIExport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +optional
	Spec APIExportSpec `json:"spec,omitzero"`
	// +optional
	Status APIExportStatus `json:"status,omitzero"`
}

// APIExportSpec says what is offered, and what is asked in return.
type APIExportSpec struct {
	// Resources are the offered resources. Pointing one at a new schema changes it for every consumer.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +listMapKey=group
	Resources []ResourceSchema `json:"resources,omitempty"`
	// Identity is the secret that keeps this export's objects apart from those
	// of other exports. The server makes one if none is given.
	// +optional
	Identity *Identity `json:"identity,omitempty"`
	// MaximalPermissionPolicy caps what consumers may do with the offered resources.
	// +optional
	MaximalPermissionPolicy *MaximalPermissionPolicy `json:"maximalPermissionPolicy,omitempty"`
	// PermissionClaims ask consumers for access to other resources of theirs.
	// +optional
	// +listType=map
	// +listMapKey=group
	// +listMapKey=resource
	PermissionClaims []PermissionClaim `json:"permissionClaims,omitempty"`
	// Roles are what consumers can grant on the offered resources. Without any, view reads them all, and edit and admin also write them.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=16
	Roles []ExportRole `json:"roles,omitempty"`
}

// ExportRole is a role that every consumer has for as long as it binds the export.
type ExportRole struct {
	// Name is view, edit or admin to replace what the export adds to that role.
	// Any other can be bound as the ClusterRole apiexport:<export>:<name>.
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +kubebuilder:validation:MaxLength=63
	Name string `json:"name"`
	// Rules may name only the export's own resources, for which "*" stands, and the verbs of requests.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	Rules []rbacv1.PolicyRule `json:"rules,omitempty"`
}

// ResourceSchema is one offered resource.
type ResourceSchema struct {
	// Name is the resource's plural.
	Name string `json:"name"`
	// Group is the resource's API group.
	Group string `json:"group"`
	// Schema names an APIResourceSchema in the export's workspace.
	Schema string `json:"schema"`
	// Storage says where the objects are kept.
	// +required
	// +kubebuilder:default={crd:{}}
	Storage ResourceStorage `json:"storage,omitzero"`
}

// ResourceStorage says where a resource's objects are kept. It cannot be changed once the resource has been published.
//
// +kubebuilder:validation:XValidation:rule="has(self.crd) != has(self.virtual)",message="must have either crd or virtual"
type ResourceStorage struct {
	// CRD keeps them in each consumer's workspace, as a CustomResourceDefinition would.
	// +optional
	CRD *CRDStorage `json:"crd,omitempty"`

	// Virtual shows objects of the export's own workspace, read-only, in every consumer.
	// +optional
	Virtual *VirtualStorage `json:"virtual,omitempty"`
}

// VirtualStorage points at the objects that consumers see.
type VirtualStorage struct {
	// Reference names a ClusterCachedResourceEndpointSlice of cache.kcp.io, in the export's workspace.
	Reference corev1.TypedLocalObjectReference `json:"reference"`

	// IdentityHash, if it is set, must be that of the slice's ClusterCachedResource.
	// +optional
	IdentityHash string `json:"identityHash,omitempty"`
}

// CRDStorage has no settings.
type CRDStorage struct{}

// Identity points at an export's secret.
type Identity struct {
	// SecretRef names a Secret whose entry "key" holds the identity.
	// +optional
	SecretRef *corev1.SecretReference `json:"secretRef,omitempty"`
}

// MaximalPermissionPolicy says where the cap on consumers' rights is defined.
type MaximalPermissionPolicy struct {
	// Local uses the RBAC of the export's workspace.
	// +required
	Local *LocalPolicy `json:"local,omitempty"`
}

// LocalPolicy has no settings.
type LocalPolicy struct{}

// PermissionClaim asks for access to one resource in each consumer.
type PermissionClaim struct {
	// Group is the claimed resource's API group.
	// +optional
	// +kubebuilder:default=""
	Group string `json:"group"`
	// Resource is the claimed resource's plural, or a subresource as in serviceaccounts/token.
	// +kubebuilder:validation:Pattern=`^[a-z][-a-z0-9]*[a-z0-9](/[a-z][-a-z0-9]*[a-z0-9])?$`
	Resource string `json:"resource"`
	// Verbs are the claimed verbs; "*" means all.
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	Verbs []string `json:"verbs"`
	// IdentityHash names the export of a resource that is not built in.
	// +optional
	// +kubebuilder:default=""
	IdentityHash string `json:"identityHash"`
	// DefaultSelector is the selector of the bindings that a WorkspaceType or coppice bind makes.
	// +optional
	DefaultSelector *PermissionClaimSelector `json:"defaultSelector,omitempty"`
}

// PermissionClaimSelector chooses all objects, or some by label.
type PermissionClaimSelector struct {
	metav1.LabelSelector `json:",inline"`

	// MatchAll chooses every object.
	// +optional
	MatchAll bool `json:"matchAll,omitempty"`
}

// AllowDataLossAnnotation lets stored objects lose the values that a schema has no place for. On an
// export it lists such schemas by name, with commas between them. On a CRD it names the storage version.
const AllowDataLossAnnotation = "coppice.dev/allow-data-loss"

// The conditions that an export gains when it first needs them, and their reasons.
const (
	// SchemasPublished is false while consumers keep an earlier schema, because the listed one would damage their objects.
	SchemasPublished = "SchemasPublished"
	// StorageMigrated is true once all objects, on all shards, are stored in their storage version.
	StorageMigrated = "StorageMigrated"
	// VirtualStorageValid is false while a resource with virtual storage shows nothing, or has another schema than its originals.
	VirtualStorageValid = "VirtualStorageValid"

	MigratingReason     = "Migrating"
	ObjectsFailedReason = "ObjectsFailed"
)

// ResourceStatus says how far the migration of one resource has come, on all shards together.
type ResourceStatus struct {
	// Name is the resource's plural.
	Name string `json:"name"`
	// Group is the resource's API group.
	Group string `json:"group"`
	// StorageVersions are those in which objects may be stored. Any other can be removed from the schema.
	// +listType=set
	StorageVersions []string `json:"storageVersions"`
	// RemainingObjects counts those that have not been looked at yet, and those that have failed.
	// +optional
	RemainingObjects int64 `json:"remainingObjects,omitempty"`
	// FailedObjects counts those that could not be migrated. They are tried again.
	// +optional
	FailedObjects int64 `json:"failedObjects,omitempty"`
}

// APIExportStatus reports on the identity, and on stored objects.
type APIExportStatus struct {
	// IdentityHash is the SHA-256 of the identity. It is set once.
	// +optional
	IdentityHash string `json:"identityHash,omitempty"`
	// Resources are listed from the first change of a storage version on.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +listMapKey=group
	Resources []ResourceStatus `json:"resources,omitempty"`
	// +optional
	Conditions conditions.Conditions `json:"conditions,omitempty"`
}

// APIExportList is a list of APIExport objects.
//
// +kubebuilder:object:root=true
type APIExportList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []APIExport `json:"items"`
}
