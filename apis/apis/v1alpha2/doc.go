// Package v1alpha2 holds APIExport and APIBinding.
//
// +groupName=apis.kcp.io
// +kubebuilder:object:generate=true
package v1alpha2

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// SchemeGroupVersion names this API.
var SchemeGroupVersion = schema.GroupVersion{Group: "apis.kcp.io", Version: "v1alpha2"}

// AddToScheme registers this package's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(SchemeGroupVersion, &APIExport{}, &APIExportList{}, &APIBinding{}, &APIBindingList{})
	metav1.AddToGroupVersion(scheme, SchemeGroupVersion)
	return nil
}
