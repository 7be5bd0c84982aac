package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Duration is in Go's notation, such as 90s or 8766h. It stays text, since one
// object that could not be decoded would keep the operator from listing any.
//
// +kubebuilder:validation:MaxLength=32
// +kubebuilder:validation:Pattern=`^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$`
type Duration string

// Metadata is added to that of an object which the operator makes.
type Metadata struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// ServiceTemplate adds to a Service.
type ServiceTemplate struct {
	Metadata Metadata            `json:"metadata,omitempty"`
	Spec     ServiceTemplateSpec `json:"spec,omitempty"`
}

// ServiceTemplateSpec is part of a Service's spec.
type ServiceTemplateSpec struct {
	Type      corev1.ServiceType `json:"type,omitempty"`
	ClusterIP string             `json:"clusterIP,omitempty"`
}

// DeploymentTemplate adds to a workload.
type DeploymentTemplate struct {
	Metadata Metadata               `json:"metadata,omitempty"`
	Spec     DeploymentTemplateSpec `json:"spec,omitempty"`
}

// DeploymentTemplateSpec is part of a workload's spec.
type DeploymentTemplateSpec struct {
	Template PodTemplate `json:"template,omitempty"`
}

// PodTemplate adds to a workload's pods.
type PodTemplate struct {
	Metadata Metadata        `json:"metadata,omitempty"`
	Spec     PodTemplateSpec `json:"spec,omitempty"`
}

// PodTemplateSpec is part of a pod's spec.
type PodTemplateSpec struct {
	NodeSelector              map[string]string                 `json:"nodeSelector,omitempty"`
	Affinity                  *corev1.Affinity                  `json:"affinity,omitempty"`
	Tolerations               []corev1.Toleration               `json:"tolerations,omitempty"`
	HostAliases               []corev1.HostAlias                `json:"hostAliases,omitempty"`
	ImagePullSecrets          []corev1.LocalObjectReference     `json:"imagePullSecrets,omitempty"`
	TopologySpreadConstraints []corev1.TopologySpreadConstraint `json:"topologySpreadConstraints,omitempty"`
	// SecurityContext replaces the user and the groups, which are 65532. On OpenShift give {}.
	SecurityContext *corev1.PodSecurityContext `json:"securityContext,omitempty"`
}

// Sidecar is part of a container. It runs with no privileges and a read-only file system.
type Sidecar struct {
	Name    string          `json:"name"`
	Image   string          `json:"image"`
	Command []string        `json:"command,omitempty"`
	Args    []string        `json:"args,omitempty"`
	Env     []corev1.EnvVar `json:"env,omitempty"`
	// VolumeMounts name extraVolumes.
	VolumeMounts []corev1.VolumeMount        `json:"volumeMounts,omitempty"`
	Resources    corev1.ResourceRequirements `json:"resources,omitempty"`
}

// CertificateTemplate adds to a certificate.
type CertificateTemplate struct {
	// Metadata is ignored: there is no Certificate object.
	Metadata *Metadata       `json:"metadata,omitempty"`
	Spec     CertificateSpec `json:"spec,omitempty"`
}

// CertificateSpec is part of that of cert-manager's Certificate.
type CertificateSpec struct {
	// DNSNames add to those of a serving certificate.
	DNSNames []string `json:"dnsNames,omitempty"`
	// IPAddresses add to those of a serving certificate.
	IPAddresses []string `json:"ipAddresses,omitempty"`
	// Duration is a year by default. A Kubeconfig has its validity instead.
	Duration Duration `json:"duration,omitempty"`
	// RenewBefore is a third of the duration by default.
	RenewBefore Duration `json:"renewBefore,omitempty"`
	// SecretTemplate adds to the Secret that holds the certificate.
	SecretTemplate *Metadata `json:"secretTemplate,omitempty"`
	// IssuerRef is ignored.
	IssuerRef *IssuerReference `json:"issuerRef,omitempty"`
	// Subject is ignored.
	//
	// +kubebuilder:pruning:PreserveUnknownFields
	Subject *runtime.RawExtension `json:"subject,omitempty"`
	// PrivateKey is ignored: keys are ECDSA P-256, and new at each renewal.
	//
	// +kubebuilder:pruning:PreserveUnknownFields
	PrivateKey *runtime.RawExtension `json:"privateKey,omitempty"`
}
