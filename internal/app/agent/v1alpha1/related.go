package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Side is the service cluster or the workspace.
//
// +kubebuilder:validation:Enum=service;kcp
type Side string

// The sides.
const (
	Service   Side = "service"
	Workspace Side = "kcp"
)

// Other returns the opposite side.
func (s Side) Other() Side {
	if s == Service {
		return Workspace
	}
	return Service
}

// CleanupPolicy says when the copy of a related object is deleted.
//
// +kubebuilder:validation:Enum="";Orphan;OnPrimaryDeletion;MatchOrigin
type CleanupPolicy string

// The policies.
const (
	Orphan            CleanupPolicy = "Orphan"
	OnPrimaryDeletion CleanupPolicy = "OnPrimaryDeletion"
	MatchOrigin       CleanupPolicy = "MatchOrigin"
)

// RelatedResource describes objects that travel with a primary object, such as the Secret with a database's password.
type RelatedResource struct {
	// Identifier is unique in the PublishedResource.
	// +kubebuilder:validation:MinLength=1
	Identifier string `json:"identifier"`
	// Origin is the side that owns the objects: service or kcp.
	Origin Side `json:"origin"`
	// Group, version and resource name the objects on that side.
	Group string `json:"group,omitempty"`
	// Version is given together with resource.
	Version string `json:"version,omitempty"`
	// Resource is the plural.
	Resource string `json:"resource,omitempty"`
	// Kind is Secret or ConfigMap, and short for their group, version and resource.
	Kind string `json:"kind,omitempty"`
	// IdentityHash names the export of a resource that the workspace gets from another provider.
	IdentityHash string `json:"identityHash,omitempty"`
	// Projection names the resource on the other side, where it differs.
	// +optional
	Projection RelatedProjection `json:"projection,omitzero"`
	// Object finds the objects' names.
	Object RelatedObject `json:"object"`
	// Mutation changes the objects on their way.
	// +optional
	Mutation Mutations `json:"mutation,omitzero"`
	// Watch has no effect, since related objects are always watched.
	Watch *RelatedWatch `json:"watch,omitempty"`
	// Cleanup set to false is short for the policy Orphan.
	Cleanup *bool `json:"cleanup,omitempty"`
	// CleanupPolicy is MatchOrigin by default: a copy goes with its source or with the primary object.
	// With OnPrimaryDeletion it outlives its source. With Orphan, a copy in the workspace outlives both.
	CleanupPolicy CleanupPolicy `json:"cleanupPolicy,omitempty"`
	// SyncStatus copies the status too, in the same direction as the rest.
	SyncStatus bool `json:"syncStatus,omitempty"`
}

// RelatedProjection renames a related resource. An empty field keeps the origin's value.
type RelatedProjection struct {
	Group    string `json:"group,omitempty"`
	Version  string `json:"version,omitempty"`
	Resource string `json:"resource,omitempty"`
}

// RelatedObject finds names, and the namespaces in which to look for them.
type RelatedObject struct {
	Locator `json:",inline"`
	// Namespace is by default that of the primary object on each side.
	Namespace *Locator `json:"namespace,omitempty"`
}

// Locator has exactly one field, which gives names on both sides.
type Locator struct {
	// Reference reads them from the primary object on each side.
	Reference *Reference `json:"reference,omitempty"`
	// Template is rendered for each side. It sees .Side, .Object, .ClusterName and .ClusterPath.
	Template *Template `json:"template,omitempty"`
	// Selector lists objects on the side of their origin.
	Selector *Selector `json:"selector,omitempty"`
}

// Reference reads a name, or a list of names, from an object.
type Reference struct {
	// Path is such as spec.secretName, or spec.users.#.secretName for a list.
	Path string `json:"path"`
	// Regex rewrites each name.
	Regex *Regex `json:"regex,omitempty"`
}

// Template is one of Go's.
type Template struct {
	Template string `json:"template,omitempty"`
}

// Selector finds objects by label. The keys and values of matchLabels are templates,
// which see .LocalObject (in the service cluster), .RemoteObject, .ClusterName and .ClusterPath.
type Selector struct {
	metav1.LabelSelector `json:",inline"`
	// Rewrite gives each object's name on the other side.
	Rewrite Rewrite `json:"rewrite"`
}

// Rewrite has exactly one field. Its template also sees .Value, which is the name, and .RelatedObject.
type Rewrite struct {
	Regex    *Regex    `json:"regex,omitempty"`
	Template *Template `json:"template,omitempty"`
}

// RelatedWatch is accepted for the sake of manifests that were written for api-syncagent.
type RelatedWatch struct {
	ByOwner    *ByOwner              `json:"byOwner,omitempty"`
	BySelector *metav1.LabelSelector `json:"bySelector,omitempty"`
}

// ByOwner has no settings.
type ByOwner struct{}
