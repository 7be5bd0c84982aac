// Package v1alpha1 holds Workspace, WorkspaceType and WorkspaceAuthenticationConfiguration.
//
// +groupName=tenancy.kcp.io
// +kubebuilder:object:generate=true
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// SchemeGroupVersion names this API.
var SchemeGroupVersion = schema.GroupVersion{Group: "tenancy.kcp.io", Version: "v1alpha1"}

// AddToScheme registers this package's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(SchemeGroupVersion, &Workspace{}, &WorkspaceList{}, &WorkspaceType{}, &WorkspaceTypeList{})
	scheme.AddKnownTypes(SchemeGroupVersion, &WorkspaceAuthenticationConfiguration{}, &WorkspaceAuthenticationConfigurationList{})
	metav1.AddToGroupVersion(scheme, SchemeGroupVersion)
	return nil
}
