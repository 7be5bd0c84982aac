package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// PublishedResource offers a kind of this cluster to the consumers of an APIExport.
// The agent keeps a copy here of each object that they create, and brings its status back.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Kind",type=string,JSONPath=`.spec.resource.kind`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Synced",type=string,JSONPath=`.status.conditions[?(@.type=="ObjectsSynced")].status`
// +kubebuilder:printcolumn:name="Orphans",type=integer,JSONPath=`.status.orphans`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.status=="False")].message`
type PublishedResource struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec PublishedResourceSpec `json:"spec"`
	// +optional
	Status PublishedResourceStatus `json:"status,omitzero"`
}

// PublishedResourceSpec names the kind, and says how objects change on their way.
type PublishedResourceSpec struct {
	// Resource is the kind in this cluster.
	Resource SourceResource `json:"resource"`
	// Projection changes what consumers see of the kind.
	// +optional
	Projection Projection `json:"projection,omitzero"`
	// Naming says where new copies are put. Those that exist stay where they are.
	// +optional
	Naming Naming `json:"naming,omitzero"`
	// Filter chooses the objects that get a copy. One that stops matching loses its copy.
	// +optional
	Filter Filter `json:"filter,omitzero"`
	// EnableWorkspacePaths gives templates the consumer's path, for which the export claims its LogicalCluster.
	EnableWorkspacePaths bool `json:"enableWorkspacePaths,omitempty"`
	// Mutation changes objects on their way.
	// +optional
	Mutation Mutations `json:"mutation,omitzero"`
	// Related are further objects that travel with each object.
	// +listType=atomic
	Related []RelatedResource `json:"related,omitempty"`
	// Synchronization can turn the copying off.
	Synchronization *Synchronization `json:"synchronization,omitempty"`
}

// Syncs reports whether objects get copies.
func (s *PublishedResourceSpec) Syncs() bool {
	return s.Synchronization == nil || s.Synchronization.Enabled
}

// SourceResource names a kind of the service cluster, from a CRD or built in.
type SourceResource struct {
	// APIGroup is empty for the core group.
	APIGroup string `json:"apiGroup"`
	// Kind is as in the kind's manifests.
	// +kubebuilder:validation:MinLength=1
	Kind string `json:"kind"`
	// Versions are those to publish. None means all that are served.
	// +listType=set
	Versions []string `json:"versions,omitempty"`
	// Version is short for a list of one.
	Version string `json:"version,omitempty"`
}

// Projection renames a kind. An empty field keeps the source's value.
type Projection struct {
	// Group is the API group. A kind of the core group needs one.
	Group string `json:"group,omitempty"`
	// Scope is Cluster or Namespaced.
	// +kubebuilder:validation:Enum="";Cluster;Namespaced
	Scope string `json:"scope,omitempty"`
	// Kind also sets the list kind, the singular, and the plural, which is the singular and an s.
	Kind string `json:"kind,omitempty"`
	// Plural is the name of the resource.
	Plural string `json:"plural,omitempty"`
	// Versions maps the source's names to new ones.
	Versions map[string]string `json:"versions,omitempty"`
	// Version renames the only published version.
	Version string `json:"version,omitempty"`
	// ShortNames replace the source's. An empty list removes them.
	// +optional
	// +listType=atomic
	ShortNames []string `json:"shortNames,omitzero"`
	// Categories replace the source's. An empty list removes them.
	// +optional
	// +listType=atomic
	Categories []string `json:"categories,omitzero"`
}

// NamingStrategy chooses the defaults of Naming.
//
// +kubebuilder:validation:Enum="";PerWorkspace;PerNamespace
type NamingStrategy string

// The strategies.
const (
	PerWorkspace NamingStrategy = "PerWorkspace"
	PerNamespace NamingStrategy = "PerNamespace"
)

// Naming says where a copy is put. Its templates see .Object, .ClusterName and .ClusterPath.
type Naming struct {
	// Strategy is PerWorkspace by default: a workspace's copies share a namespace, and have hashes as names.
	// With PerNamespace, each namespace of a workspace gets one of its own, and copies keep their names.
	Strategy NamingStrategy `json:"strategy,omitempty"`
	// Namespace is a template. Plain text names a namespace that all consumers share.
	Namespace string `json:"namespace,omitempty"`
	// Name is a template.
	Name string `json:"name,omitempty"`
}

// Filter chooses objects by label.
type Filter struct {
	// Resource selects by the object's labels.
	Resource *metav1.LabelSelector `json:"resource,omitempty"`
	// Namespace selects by the labels of the object's namespace, for which the export claims namespaces.
	Namespace *metav1.LabelSelector `json:"namespace,omitempty"`
}

// Synchronization turns the copying on or off.
type Synchronization struct {
	// Enabled is false to publish the API alone. Copies that exist are then still removed with their originals.
	Enabled bool `json:"enabled"`
}

// Mutations are applied in order.
type Mutations struct {
	// Spec changes an object on the way to its copy.
	// +listType=atomic
	Spec []Mutation `json:"spec,omitempty"`
	// Status changes an object whose status is on its way.
	// +listType=atomic
	Status []Mutation `json:"status,omitempty"`
}

// Mutation has exactly one field. Each has a path from the object's root, such as spec.items.0.name.
type Mutation struct {
	Delete   *DeleteMutation   `json:"delete,omitempty"`
	Regex    *RegexMutation    `json:"regex,omitempty"`
	Template *TemplateMutation `json:"template,omitempty"`
	CEL      *CELMutation      `json:"cel,omitempty"`
}

// DeleteMutation removes a value.
type DeleteMutation struct {
	Path string `json:"path"`
}

// RegexMutation rewrites a value as text.
type RegexMutation struct {
	Path  string `json:"path"`
	Regex `json:",inline"`
}

// TemplateMutation sets a string. It sees .Value, .LocalObject (the object being changed) and .RemoteObject (the other).
type TemplateMutation struct {
	Path     string `json:"path"`
	Template string `json:"template"`
}

// CELMutation sets any value. It sees value, self (the object being changed) and other.
type CELMutation struct {
	Path       string `json:"path"`
	Expression string `json:"expression"`
}

// Regex replaces all matches of a pattern.
type Regex struct {
	// Pattern is in Go's syntax. Without one, the result is the replacement.
	Pattern string `json:"pattern,omitempty"`
	// Replacement may refer to groups, as $1.
	Replacement string `json:"replacement,omitempty"`
}

// The conditions of a PublishedResource. Ready repeats the first of the three before it that is not true.
const (
	Published  = "Published"
	Authorized = "Authorized"
	Syncing    = "Syncing"
	Ready      = "Ready"
	// ObjectsSynced is false while any object fails. That may be its tenant's doing, so it does not count for Ready.
	ObjectsSynced = "ObjectsSynced"
)

// PublishedResourceStatus says whether the rules work.
type PublishedResourceStatus struct {
	// ObservedGeneration is the generation that this status describes.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// ResourceSchemaName is the APIResourceSchema that consumers get.
	ResourceSchemaName string `json:"resourceSchemaName,omitempty"`
	// Orphans counts the copies whose originals cannot be found. "coppice agent prune" deletes them.
	// +optional
	Orphans int64 `json:"orphans"`
	// Conditions are Published, Authorized, Syncing, Ready and ObjectsSynced.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// PublishedResourceList is a list of PublishedResource objects.
//
// +kubebuilder:object:root=true
type PublishedResourceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []PublishedResource `json:"items"`
}
