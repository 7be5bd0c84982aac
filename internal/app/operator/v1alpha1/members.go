package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// RootShard is an installation: its certificate authorities, and the shard that holds the root workspace.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Hostname,type=string,JSONPath=`.spec.external.hostname`
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z][-a-z0-9]{0,47}$')",message="the name is part of a Service's, so it must start with a letter, and have at most 48 characters and no dot"
type RootShard struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec RootShardSpec `json:"spec"`
	// +kubebuilder:default={}
	Status RootShardStatus `json:"status,omitempty"`
}

// RootShardSpec needs only external.
type RootShardSpec struct {
	ShardSettings `json:",inline"`
	// External is the installation's public address.
	External     External      `json:"external"`
	Certificates *Certificates `json:"certificates,omitempty"`
	// Proxy is ignored: every shard forwards requests itself.
	//
	// +kubebuilder:pruning:PreserveUnknownFields
	Proxy *runtime.RawExtension `json:"proxy,omitempty"`
}

// RootShardStatus also lists the further shards.
type RootShardStatus struct {
	MemberStatus `json:",inline"`
	// +listType=map
	// +listMapKey=name
	Shards []Reference `json:"shards,omitempty"`
}

// Shard is a further shard of an installation. Its name is that of the shard.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=RootShard,type=string,JSONPath=`.spec.rootShard.ref.name`
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z][-a-z0-9]{0,41}$')",message="the name is part of a Service's, so it must start with a letter, and have at most 42 characters and no dot"
// +kubebuilder:validation:XValidation:rule="self.metadata.name != 'root'",message="root is the name of the RootShard's own shard"
type Shard struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ShardSpec `json:"spec"`
	// +kubebuilder:default={}
	Status MemberStatus `json:"status,omitempty"`
}

// ShardSpec needs only rootShard.
type ShardSpec struct {
	ShardSettings `json:",inline"`
	RootShard     RootShardReference `json:"rootShard"`
}

// FrontProxy is a public entry point of an installation.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=RootShard,type=string,JSONPath=`.spec.rootShard.ref.name`
// +kubebuilder:printcolumn:name=ExternalHostname,type=string,JSONPath=`.spec.external.hostname`
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z][-a-z0-9]{0,50}$')",message="the name is part of a Service's, so it must start with a letter, and have at most 51 characters and no dot"
type FrontProxy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec FrontProxySpec `json:"spec"`
	// +kubebuilder:default={}
	Status MemberStatus `json:"status,omitempty"`
}

// FrontProxySpec needs only rootShard.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.external) && has(self.externalHostname))",message="give either external or externalHostname"
type FrontProxySpec struct {
	MemberSettings `json:",inline"`
	RootShard      RootShardReference `json:"rootShard"`
	// External is the RootShard's by default.
	External *External `json:"external,omitempty"`
	// ExternalHostname is a deprecated form of external. Its port is 6443 by default.
	//
	// +kubebuilder:validation:Pattern=`^[-.a-zA-Z0-9]+(:[0-9]{1,5})?$`
	ExternalHostname string `json:"externalHostname,omitempty"`
	// AdditionalPathMappings are ignored.
	AdditionalPathMappings []map[string]string `json:"additionalPathMappings,omitempty"`
}

// RootShardReference names the installation to join.
//
// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a member cannot move to another installation"
type RootShardReference struct {
	Ref Reference `json:"ref"`
}

// MemberStatus is the status of a shard or proxy.
type MemberStatus struct {
	Progress `json:",inline"`
	// Phase is Provisioning, Running or Deleting.
	Phase string `json:"phase,omitempty"`
}

// MemberSettings are what shards and proxies have in common.
type MemberSettings struct {
	// Image is the operator's own by default.
	Image *Image `json:"image,omitempty"`
	// Replicas is 2 for a new Deployment by default; an existing one keeps its count.
	//
	// +kubebuilder:validation:Minimum=0
	Replicas  *int32                       `json:"replicas,omitempty"`
	Resources *corev1.ResourceRequirements `json:"resources,omitempty"`
	Auth      *Authentication              `json:"auth,omitempty"`
	// CABundleSecretRef holds in tls.crt further authorities, for the Kubeconfigs that lead to this server.
	CABundleSecretRef *Reference `json:"caBundleSecretRef,omitempty"`
	// ClientCABundleRef holds in tls.crt further authorities whose client certificates this server accepts.
	ClientCABundleRef *Reference `json:"clientCABundleRef,omitempty"`
	// CertificateTemplates has one key that counts, "server".
	CertificateTemplates map[string]CertificateTemplate `json:"certificateTemplates,omitempty"`
	ServiceTemplate      *ServiceTemplate               `json:"serviceTemplate,omitempty"`
	// DeploymentTemplate applies to a StatefulSet too.
	DeploymentTemplate *DeploymentTemplate  `json:"deploymentTemplate,omitempty"`
	ExtraArgs          []string             `json:"extraArgs,omitempty"`
	ExtraVolumes       []corev1.Volume      `json:"extraVolumes,omitempty"`
	ExtraVolumeMounts  []corev1.VolumeMount `json:"extraVolumeMounts,omitempty"`
	Logging            *Logging             `json:"logging,omitempty"`
}

// ShardSettings are what the root shard and the others have in common.
//
// +kubebuilder:validation:XValidation:rule="has(self.etcd) == has(oldSelf.etcd)",message="etcd cannot be added or removed: the shard would start again with no data"
type ShardSettings struct {
	MemberSettings `json:",inline"`
	// Etcd makes the shard a Deployment. Without it, it is a StatefulSet with a volume.
	Etcd *Etcd `json:"etcd,omitempty"`
	// Storage describes that volume.
	Storage *Storage `json:"storage,omitempty"`
	// ClusterDomain is cluster.local by default.
	ClusterDomain string `json:"clusterDomain,omitempty"`
	// ShardBaseURL is where the operator and other members reach the shard. It is the Service's by default.
	//
	// +kubebuilder:validation:Pattern=`^https://[^/?#@\s]+/?$`
	ShardBaseURL  string         `json:"shardBaseURL,omitempty"`
	Authorization *Authorization `json:"authorization,omitempty"`
	Audit         *Audit         `json:"audit,omitempty"`
	// Sidecars run beside the server, as a KMS plugin must.
	//
	// +listType=map
	// +listMapKey=name
	Sidecars []Sidecar `json:"sidecars,omitempty"`
	// Cache is ignored: there is no cache server.
	Cache *Cache `json:"cache,omitempty"`
	// KCPVirtualWorkspace is ignored: every shard serves its virtual workspaces itself.
	KCPVirtualWorkspace *Reference `json:"kcpVirtualWorkspace,omitempty"`
}

// External is a public address.
type External struct {
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^([-.a-zA-Z0-9]+|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*)$`
	Hostname string `json:"hostname"`
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port"`
	// PrivateHostname is a further name in the serving certificate.
	PrivateHostname string `json:"privateHostname,omitempty"`
	// PrivatePort is ignored: shards do not call the proxy.
	PrivatePort *int32 `json:"privatePort,omitempty"`
}

// Certificates name the authority of the serving certificates. By default the operator makes one.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.issuerRef) && has(self.caSecretRef))",message="give either issuerRef or caSecretRef"
type Certificates struct {
	// IssuerRef has cert-manager issue the authority.
	IssuerRef *IssuerReference `json:"issuerRef,omitempty"`
	// CASecretRef holds an authority in tls.crt and tls.key.
	CASecretRef *Reference `json:"caSecretRef,omitempty"`
}

// IssuerReference names an issuer of cert-manager.
type IssuerReference struct {
	Name  string `json:"name"`
	Kind  string `json:"kind,omitempty"`
	Group string `json:"group,omitempty"`
}

// Etcd is an external etcd.
type Etcd struct {
	// +kubebuilder:validation:MinItems=1
	Endpoints []string `json:"endpoints"`
	TLSConfig *EtcdTLS `json:"tlsConfig,omitempty"`
	Prefix    string   `json:"prefix,omitempty"`
}

// EtcdTLS names a Secret with tls.crt, tls.key and ca.crt.
type EtcdTLS struct {
	SecretRef Reference `json:"secretRef"`
}

// Storage describes the volume of an embedded etcd. It counts when the StatefulSet is created.
type Storage struct {
	// Size is 10Gi by default.
	Size             *resource.Quantity `json:"size,omitempty"`
	StorageClassName *string            `json:"storageClassName,omitempty"`
}

// Cache is accepted for the sake of manifests that were written for kcp.
type Cache struct {
	Ref      *Reference `json:"ref,omitempty"`
	Embedded *Switch    `json:"embedded,omitempty"`
}

// Switch turns something on.
type Switch struct {
	// +optional
	Enabled bool `json:"enabled"`
}

// Image replaces parts of the operator's own.
type Image struct {
	Repository       string      `json:"repository,omitempty"`
	Tag              string      `json:"tag,omitempty"`
	ImagePullSecrets []Reference `json:"imagePullSecrets,omitempty"`
}

// Logging sets the verbosity.
type Logging struct {
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=10
	Level int32 `json:"level,omitempty"`
}

// RootShardList is a list.
//
// +kubebuilder:object:root=true
type RootShardList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []RootShard `json:"items"`
}

// ShardList is a list.
//
// +kubebuilder:object:root=true
type ShardList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Shard `json:"items"`
}

// FrontProxyList is a list.
//
// +kubebuilder:object:root=true
type FrontProxyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []FrontProxy `json:"items"`
}
