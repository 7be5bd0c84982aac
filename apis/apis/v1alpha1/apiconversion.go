package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// APIConversion moves objects between the versions of the APIResourceSchema of
// the same name, if that schema's conversion strategy is None.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type APIConversion struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec APIConversionSpec `json:"spec"`
}

// APIConversionSpec holds the conversions.
type APIConversionSpec struct {
	// Conversions each go one way. Versions with none between them are converted through others.
	// +listType=map
	// +listMapKey=from
	// +listMapKey=to
	// +kubebuilder:validation:MaxItems=64
	Conversions []APIVersionConversion `json:"conversions"`
}

// APIVersionConversion leads from one version to another. Fields that no rule names are copied.
type APIVersionConversion struct {
	// From is the version that an object has.
	// +kubebuilder:validation:Pattern=`^v[1-9][0-9]*([a-z]+[1-9][0-9]*)?$`
	From string `json:"from"`
	// To is the version that it gets.
	// +kubebuilder:validation:Pattern=`^v[1-9][0-9]*([a-z]+[1-9][0-9]*)?$`
	To string `json:"to"`
	// Rules move fields.
	// +listType=map
	// +listMapKey=destination
	// +kubebuilder:validation:MaxItems=256
	Rules []APIConversionRule `json:"rules"`
	// Preserve lists fields of From, as paths, that travel in an annotation and return with the object.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=256
	Preserve []string `json:"preserve,omitempty"`
}

// APIConversionRule moves one field, if the object has it.
type APIConversionRule struct {
	// Field is a path in From, such as .spec.name.
	Field string `json:"field"`
	// Destination is a path in To.
	Destination string `json:"destination"`
	// Transformation is CEL that gives the new value, with the field's as self. Null leaves the destination unset.
	// +optional
	// +kubebuilder:validation:MaxLength=4096
	Transformation string `json:"transformation,omitempty"`
}

// APIConversionList is a list of APIConversion objects.
//
// +kubebuilder:object:root=true
type APIConversionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []APIConversion `json:"items"`
}
