package v1alpha1

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// APIResourceSchema is one revision of one resource's API, for an APIExport to
// offer. Its name is <prefix>.<plural>.<group>. It serves nothing by itself.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type APIResourceSchema struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// Spec cannot be changed: publish a new schema instead.
	Spec APIResourceSchemaSpec `json:"spec"`
}

// APIResourceSchemaSpec is much like the spec of a CustomResourceDefinition.
type APIResourceSchemaSpec struct {
	// Group is the API group. It is empty for the core group.
	Group string `json:"group"`
	// Names are the resource's names. Plural, singular, kind and listKind are all required.
	Names apiextensionsv1.CustomResourceDefinitionNames `json:"names"`
	// Scope is Cluster or Namespaced.
	// +kubebuilder:validation:Enum=Cluster;Namespaced
	Scope apiextensionsv1.ResourceScope `json:"scope"`
	// NameValidation is the rule for the names of objects.
	// +optional
	// +kubebuilder:validation:Enum=DNS1123Subdomain;PathSegmentName
	// +kubebuilder:default=DNS1123Subdomain
	NameValidation string `json:"nameValidation,omitempty"`
	// Versions are the resource's versions. Exactly one is the storage version.
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MinItems=1
	Versions []APIResourceVersion `json:"versions"`
	// Conversion is required with two or more versions.
	// +optional
	Conversion *Conversion `json:"conversion,omitempty"`
}

// APIResourceVersion is one version of a resource.
type APIResourceVersion struct {
	// Name is the version, such as v1 or v2beta1.
	// +kubebuilder:validation:Pattern=`^v[1-9][0-9]*([a-z]+[1-9][0-9]*)?$`
	Name string `json:"name"`
	// Served turns the version's URLs on.
	// +required
	// +kubebuilder:default=true
	Served bool `json:"served"`
	// Storage marks the version in which objects are written.
	Storage bool `json:"storage"`
	// Deprecated makes each request to this version answer with a warning.
	// +optional
	Deprecated bool `json:"deprecated,omitempty"`
	// DeprecationWarning replaces the default text of that warning.
	// +optional
	DeprecationWarning *string `json:"deprecationWarning,omitempty"`
	// Schema is a structural OpenAPI v3 schema, with no openAPIV3Schema wrapper.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +structType=atomic
	Schema runtime.RawExtension `json:"schema"`
	// Subresources turns on /status and /scale.
	// +optional
	Subresources *apiextensionsv1.CustomResourceSubresources `json:"subresources,omitempty"`
	// AdditionalPrinterColumns are shown by kubectl get.
	// +optional
	// +listType=map
	// +listMapKey=name
	AdditionalPrinterColumns []PrinterColumn `json:"additionalPrinterColumns,omitempty"`
	// SelectableFields may be used in field selectors.
	// +optional
	// +listType=atomic
	SelectableFields []apiextensionsv1.SelectableField `json:"selectableFields,omitempty"`
}

// PrinterColumn is one column of a listing.
type PrinterColumn struct {
	// Name is the column's heading.
	Name string `json:"name"`
	// Type is integer, number, string, boolean or date.
	Type string `json:"type"`
	// Format is a hint for clients.
	// +optional
	Format string `json:"format,omitempty"`
	// Description explains the column.
	// +optional
	Description string `json:"description,omitempty"`
	// Priority above 0 shows the column only in wide listings.
	// +optional
	Priority int32 `json:"priority,omitempty"`
	// JSONPath picks the cell's value out of the object. A column has either this or an expression.
	// +optional
	JSONPath string `json:"jsonPath,omitempty"`
	// Expression computes the cell's value in CEL, from the object, which is self.
	// A column has either this or a jsonPath.
	// +optional
	Expression string `json:"expression,omitempty"`
}

// Conversion says how objects move between versions.
//
// +kubebuilder:validation:XValidation:rule="has(self.webhook) == (self.strategy == 'Webhook')",message="webhook must be set exactly when the strategy is Webhook"
type Conversion struct {
	// Strategy is None, which only changes apiVersion, or Webhook.
	// +kubebuilder:validation:Enum=None;Webhook
	Strategy apiextensionsv1.ConversionStrategyType `json:"strategy"`
	// Webhook is the server to call.
	// +optional
	Webhook *WebhookConversion `json:"webhook,omitempty"`
}

// WebhookConversion describes a conversion webhook.
type WebhookConversion struct {
	// ClientConfig says how to reach the webhook.
	// +optional
	ClientConfig *WebhookClientConfig `json:"clientConfig,omitempty"`
	// ConversionReviewVersions are those that the webhook understands, best first.
	// +listType=atomic
	ConversionReviewVersions []string `json:"conversionReviewVersions"`
}

// WebhookClientConfig is the address of a webhook.
type WebhookClientConfig struct {
	// URL must use https.
	// +optional
	URL string `json:"url,omitempty"`
	// CABundle holds, as PEM, the authorities of the webhook's certificate.
	// +optional
	CABundle []byte `json:"caBundle,omitempty"`
}

// APIResourceSchemaList is a list of APIResourceSchema objects.
//
// +kubebuilder:object:root=true
type APIResourceSchemaList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []APIResourceSchema `json:"items"`
}
