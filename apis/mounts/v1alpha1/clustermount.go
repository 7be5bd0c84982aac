package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Kind is that of a ClusterMount.
const Kind = "ClusterMount"

// A mount's credential is the Secret in CredentialNamespace that is named like its Workspace.
// It has a token, or a client certificate under the keys of a TLS Secret.
const (
	CredentialNamespace = "coppice-mounts"
	// ServerKey holds the only URL to which the credential is shown.
	ServerKey = "server"
	TokenKey  = corev1.ServiceAccountTokenKey
)

// ClusterMount describes another API server, for a Workspace's spec.mount to point at. It needs no controller.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="URL",type=string,JSONPath=`.spec.url`
// +kubebuilder:printcolumn:name="Impersonation",type=string,JSONPath=`.spec.impersonationPrefix`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ClusterMount struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec ClusterMountSpec `json:"spec"`

	// +optional
	Status MountStatus `json:"status,omitzero"`
}

// ClusterMountSpec says where the server is, and who it sees.
type ClusterMountSpec struct {
	// URL is the server's https:// address, with or without a path.
	// +kubebuilder:validation:MaxLength=2048
	URL string `json:"url"`

	// CABundle has, in PEM, the authorities that the server's certificate is checked against. It defaults to the system's.
	// +optional
	CABundle []byte `json:"caBundle,omitempty"`

	// TLSServerName is the name in that certificate, if it is not the URL's.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	TLSServerName string `json:"tlsServerName,omitempty"`

	// ImpersonationPrefix, such as "coppice:", has the server see each caller's name and groups with this in front.
	// Without it, the server sees every caller as the owner of the mount's credential.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9][-.a-z0-9]*:$') && self != 'system:'",message="must be a lower-case word and a colon, other than system:"
	ImpersonationPrefix string `json:"impersonationPrefix,omitempty"`
}

// PhaseReady is the only phase in which a mount serves.
const PhaseReady = "Ready"

// MountStatus is what the server reads of a mount object of any kind.
type MountStatus struct {
	// URL is where requests go.
	// +optional
	URL string `json:"URL,omitempty"`

	// Phase must be Ready.
	// +optional
	Phase string `json:"phase,omitempty"`

	// CABundle is as in a ClusterMount's spec.
	// +optional
	CABundle []byte `json:"caBundle,omitempty"`
}

// ClusterMountList is a list of ClusterMount objects.
//
// +kubebuilder:object:root=true
type ClusterMountList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []ClusterMount `json:"items"`
}
