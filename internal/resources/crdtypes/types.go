package crdtypes

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
)

// CustomResourceDefinition adds a resource to one workspace.
//
// +kubebuilder:object:root=true
type CustomResourceDefinition struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   Spec                                           `json:"spec"`
	Status apiextensionsv1.CustomResourceDefinitionStatus `json:"status,omitempty"`
}

// CustomResourceDefinitionList is a list of definitions.
//
// +kubebuilder:object:root=true
type CustomResourceDefinitionList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []CustomResourceDefinition `json:"items"`
}

// Spec mirrors the upstream spec.
type Spec struct {
	Group                 string                                        `json:"group"`
	Names                 apiextensionsv1.CustomResourceDefinitionNames `json:"names"`
	Scope                 apiextensionsv1.ResourceScope                 `json:"scope"`
	Versions              []Version                                     `json:"versions"`
	Conversion            *apiextensionsv1.CustomResourceConversion     `json:"conversion,omitempty"`
	PreserveUnknownFields bool                                          `json:"preserveUnknownFields,omitempty"`
}

// Version mirrors the upstream version, but for its columns.
type Version struct {
	Name                     string                                      `json:"name"`
	Served                   bool                                        `json:"served"`
	Storage                  bool                                        `json:"storage"`
	Deprecated               bool                                        `json:"deprecated,omitempty"`
	DeprecationWarning       *string                                     `json:"deprecationWarning,omitempty"`
	Schema                   *apiextensionsv1.CustomResourceValidation   `json:"schema,omitempty"`
	Subresources             *apiextensionsv1.CustomResourceSubresources `json:"subresources,omitempty"`
	AdditionalPrinterColumns []apisv1alpha1.PrinterColumn                `json:"additionalPrinterColumns,omitempty"`
	SelectableFields         []apiextensionsv1.SelectableField           `json:"selectableFields,omitempty"`
}

// StorageVersion names the version in which objects are written.
func (s *Spec) StorageVersion() string {
	for _, v := range s.Versions {
		if v.Storage {
			return v.Name
		}
	}
	return ""
}

// WebhookURLs returns that of the conversion webhook, if there is one.
func (s *Spec) WebhookURLs() []string {
	if c := s.Conversion; c != nil && c.Webhook != nil && c.Webhook.ClientConfig != nil && c.Webhook.ClientConfig.URL != nil {
		return []string{*c.Webhook.ClientConfig.URL}
	}
	return nil
}
