package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// WorkspaceAuthenticationConfiguration names OIDC issuers whose users count in the workspaces of a type, and nowhere else.
// It does nothing until a WorkspaceType in the same workspace lists it.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=kcp
type WorkspaceAuthenticationConfiguration struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec WorkspaceAuthenticationConfigurationSpec `json:"spec"`
}

// WorkspaceAuthenticationConfigurationSpec is shaped like Kubernetes' AuthenticationConfiguration.
type WorkspaceAuthenticationConfigurationSpec struct {
	// JWT has one entry for each issuer.
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	JWT []JWTAuthenticator `json:"jwt"`
}

// JWTAuthenticator says which tokens of one issuer are accepted, and whom they stand for.
type JWTAuthenticator struct {
	Issuer Issuer `json:"issuer"`
	// ClaimValidationRules must all hold for a token's claims.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	ClaimValidationRules []ClaimValidationRule `json:"claimValidationRules,omitempty"`
	// ClaimMappings make a user of the claims.
	ClaimMappings ClaimMappings `json:"claimMappings"`
	// UserValidationRules must all hold for that user.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	UserValidationRules []UserValidationRule `json:"userValidationRules,omitempty"`
}

// Issuer says who signs the tokens, and for whom.
type Issuer struct {
	// URL must equal the claim iss. The keys are found through /.well-known/openid-configuration below it.
	// +kubebuilder:validation:MaxLength=2048
	URL string `json:"url"`
	// DiscoveryURL is the whole address of that document, if it is somewhere else.
	// +optional
	// +kubebuilder:validation:MaxLength=2048
	DiscoveryURL string `json:"discoveryURL,omitempty"`
	// CertificateAuthority is the PEM bundle for those addresses. Without it the server's system authorities count.
	// +optional
	// +kubebuilder:validation:MaxLength=65536
	CertificateAuthority string `json:"certificateAuthority,omitempty"`
	// Audiences are those of which a token must have one.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=2048
	Audiences []string `json:"audiences,omitempty"`
	// AudienceMatchPolicy must be MatchAny if there are several audiences.
	// +optional
	AudienceMatchPolicy string `json:"audienceMatchPolicy,omitempty"`
}

// ClaimValidationRule has either a claim and its required value, or an expression and its message.
type ClaimValidationRule struct {
	// +optional
	Claim string `json:"claim,omitempty"`
	// +optional
	RequiredValue string `json:"requiredValue,omitempty"`
	// Expression is CEL over claims, and must be true.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	Expression string `json:"expression,omitempty"`
	// +optional
	Message string `json:"message,omitempty"`
}

// ClaimMappings say where each part of a user comes from.
type ClaimMappings struct {
	Username PrefixedClaimOrExpression `json:"username"`
	// +optional
	Groups PrefixedClaimOrExpression `json:"groups,omitzero"`
	// +optional
	UID ClaimOrExpression `json:"uid,omitzero"`
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=8
	Extra []ExtraMapping `json:"extra,omitempty"`
}

// PrefixedClaimOrExpression has either a claim, with a prefix for its value, or an expression.
type PrefixedClaimOrExpression struct {
	// +optional
	Claim string `json:"claim,omitempty"`
	// +optional
	// +kubebuilder:validation:MaxLength=256
	Prefix *string `json:"prefix,omitempty"`
	// Expression is CEL over claims.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	Expression string `json:"expression,omitempty"`
}

// ClaimOrExpression has at most one of the two.
type ClaimOrExpression struct {
	// +optional
	Claim string `json:"claim,omitempty"`
	// Expression is CEL over claims.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	Expression string `json:"expression,omitempty"`
}

// ExtraMapping gives the user one extra.
type ExtraMapping struct {
	// Key is a path with a domain, such as example.org/team.
	Key string `json:"key"`
	// ValueExpression is CEL over claims, and gives a string or a list of strings.
	// +kubebuilder:validation:MaxLength=1024
	ValueExpression string `json:"valueExpression"`
}

// UserValidationRule is a condition on the mapped user.
type UserValidationRule struct {
	// Expression is CEL over user, and must be true.
	// +kubebuilder:validation:MaxLength=1024
	Expression string `json:"expression"`
	// +optional
	Message string `json:"message,omitempty"`
}

// AuthenticationConfigurationReference names a WorkspaceAuthenticationConfiguration in the type's own workspace.
type AuthenticationConfigurationReference struct {
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	Name string `json:"name"`
}

// WorkspaceAuthenticationConfigurationList is a list of WorkspaceAuthenticationConfigurations.
//
// +kubebuilder:object:root=true
type WorkspaceAuthenticationConfigurationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []WorkspaceAuthenticationConfiguration `json:"items"`
}
