// Package v1alpha1 holds LogicalClusterMigration.
//
// +groupName=migration.kcp.io
// +kubebuilder:object:generate=true
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// SchemeGroupVersion names this API.
var SchemeGroupVersion = schema.GroupVersion{Group: "migration.kcp.io", Version: "v1alpha1"}

// AddToScheme registers this package's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(SchemeGroupVersion, &LogicalClusterMigration{}, &LogicalClusterMigrationList{})
	metav1.AddToGroupVersion(scheme, SchemeGroupVersion)
	return nil
}
