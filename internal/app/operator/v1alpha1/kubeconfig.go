package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Kubeconfig yields a Secret with a client certificate, and can bind roles to its holder.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Target,type=string,JSONPath=`.status.targetName`
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Kubeconfig struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec KubeconfigSpec `json:"spec"`
	// +kubebuilder:default={}
	Status KubeconfigStatus `json:"status,omitempty"`
}

// KubeconfigSpec says whom the kubeconfig is for, and where it leads.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.targetWorkspace) && has(self.authorization) && has(self.authorization.clusterRoleBindings.cluster))",message="give either targetWorkspace or authorization.clusterRoleBindings.cluster"
type KubeconfigSpec struct {
	Target KubeconfigTarget `json:"target"`
	// +kubebuilder:validation:MinLength=1
	Username string `json:"username"`
	// Groups go into the certificate, as does kubeconfig:<name>.
	Groups []string `json:"groups,omitempty"`
	// Validity is the certificate's lifetime. It is renewed after two thirds of it.
	Validity Duration `json:"validity"`
	// SecretRef names the Secret to write, with the key "kubeconfig".
	SecretRef Reference `json:"secretRef"`
	// TargetWorkspace is where the current context leads, and where roles are bound. It is root by default.
	TargetWorkspace     Path                     `json:"targetWorkspace,omitempty"`
	CertificateTemplate *CertificateTemplate     `json:"certificateTemplate,omitempty"`
	Authorization       *KubeconfigAuthorization `json:"authorization,omitempty"`
}

// KubeconfigTarget names the server.
//
// +kubebuilder:validation:XValidation:rule="[has(self.rootShardRef), has(self.shardRef), has(self.frontProxyRef)].exists_one(given, given)",message="give one of rootShardRef, shardRef and frontProxyRef"
type KubeconfigTarget struct {
	RootShardRef  *Reference `json:"rootShardRef,omitempty"`
	ShardRef      *Reference `json:"shardRef,omitempty"`
	FrontProxyRef *Reference `json:"frontProxyRef,omitempty"`
}

// KubeconfigAuthorization gives rights to the group kubeconfig:<name>.
type KubeconfigAuthorization struct {
	ClusterRoleBindings ClusterRoleBindings `json:"clusterRoleBindings"`
}

// ClusterRoleBindings name the roles to bind.
type ClusterRoleBindings struct {
	// Cluster is a deprecated way to name the workspace of the bindings alone.
	Cluster Path `json:"cluster,omitempty"`
	// +kubebuilder:validation:items:Pattern=`^[^/%]+$`
	ClusterRoles []string `json:"clusterRoles"`
}

// KubeconfigStatus says what has been made.
type KubeconfigStatus struct {
	Progress `json:",inline"`
	// Phase is Provisioning, Ready or Failed.
	Phase      string `json:"phase,omitempty"`
	TargetName string `json:"targetName,omitempty"`
	// SecretName is the Secret that was last written.
	SecretName    string               `json:"secretName,omitempty"`
	Authorization *ProvisionedBindings `json:"authorization,omitempty"`
}

// ProvisionedBindings say where bindings may exist. They are recorded before the first is made.
type ProvisionedBindings struct {
	ProvisionedCluster Path   `json:"provisionedCluster"`
	RootShard          string `json:"rootShard"`
}

// KubeconfigList is a list.
//
// +kubebuilder:object:root=true
type KubeconfigList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Kubeconfig `json:"items"`
}
