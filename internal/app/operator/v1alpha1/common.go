package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// SchemeGroupVersion names this API.
var SchemeGroupVersion = schema.GroupVersion{Group: "operator.kcp.io", Version: "v1alpha1"}

// AddToScheme registers this package's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(SchemeGroupVersion,
		&RootShard{}, &RootShardList{}, &Shard{}, &ShardList{}, &FrontProxy{}, &FrontProxyList{},
		&Kubeconfig{}, &KubeconfigList{}, &WorkspaceObject{}, &WorkspaceObjectList{})
	metav1.AddToGroupVersion(scheme, SchemeGroupVersion)
	return nil
}

// Reference names an object in the same namespace.
type Reference struct {
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
}

// KeyReference names one key of a Secret or ConfigMap in the same namespace.
type KeyReference struct {
	Reference `json:",inline"`
	// +kubebuilder:validation:MaxLength=253
	Key string `json:"key,omitempty"`
}

// Progress is the part of a status by which tools judge health.
type Progress struct {
	// ObservedGeneration is the generation that this status describes. It is -1 until the operator has seen the object.
	//
	// +kubebuilder:default=-1
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// The conditions that all kinds have.
const (
	Available = "Available"
	Ready     = "Ready"
)
