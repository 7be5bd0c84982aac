package v1alpha1

// Authentication says who a server's users are, besides those with a client certificate.
type Authentication struct {
	OIDC          *OIDC                  `json:"oidc,omitempty"`
	Webhook       *AuthenticationWebhook `json:"webhook,omitempty"`
	TokenAuthFile *TokenFile             `json:"tokenAuthFile,omitempty"`
	// ServiceAccount cannot be turned off: every member accepts service accounts.
	ServiceAccount *Switch `json:"serviceAccount,omitempty"`
	// DropGroups are groups that a FrontProxy takes from its users.
	DropGroups []string `json:"dropGroups,omitempty"`
	// PassOnGroups, if given, are the only groups that a FrontProxy leaves them.
	PassOnGroups []string `json:"passOnGroups,omitempty"`
}

// OIDC has the values of the --oidc flags.
type OIDC struct {
	IssuerURL      string `json:"issuerURL"`
	ClientID       string `json:"clientID"`
	UsernameClaim  string `json:"usernameClaim,omitempty"`
	GroupsClaim    string `json:"groupsClaim,omitempty"`
	UsernamePrefix string `json:"usernamePrefix,omitempty"`
	GroupsPrefix   string `json:"groupsPrefix,omitempty"`
	// CAFileRef names a Secret. The key is ca.crt by default.
	CAFileRef *KeyReference `json:"caFileRef,omitempty"`
	// ClientSecret is ignored.
	ClientSecret string `json:"clientSecret,omitempty"`
}

// Webhook is what all webhooks have.
type Webhook struct {
	// ConfigSecretName holds a kubeconfig under the key "kubeconfig".
	ConfigSecretName string `json:"configSecretName"`
	Version          string `json:"version,omitempty"`
}

// AuthenticationWebhook reviews tokens.
type AuthenticationWebhook struct {
	Webhook                `json:",inline"`
	CacheAuthenticationTTL Duration `json:"cacheAuthenticationTTL,omitempty"`
}

// TokenFile names a Secret with static tokens.
type TokenFile struct {
	SecretName string `json:"secretName"`
	// Key is token.csv by default.
	Key string `json:"key,omitempty"`
}

// Authorization adds to RBAC.
type Authorization struct {
	Webhook *AuthorizationWebhook `json:"webhook,omitempty"`
}

// AuthorizationWebhook reviews access.
type AuthorizationWebhook struct {
	Webhook `json:",inline"`
	// AllowPaths are open to anyone, as those of the probes always are.
	AllowPaths           []string `json:"allowPaths,omitempty"`
	CacheAuthorizedTTL   Duration `json:"cacheAuthorizedTTL,omitempty"`
	CacheUnauthorizedTTL Duration `json:"cacheUnauthorizedTTL,omitempty"`
}

// Audit records requests: at the webhook if there is one, and otherwise in the pod's log.
type Audit struct {
	Policy  *AuditPolicy  `json:"policy,omitempty"`
	Webhook *AuditWebhook `json:"webhook,omitempty"`
}

// AuditPolicy says what is recorded.
type AuditPolicy struct {
	// ConfigMap holds the policy. The key is policy.yaml by default.
	ConfigMap KeyReference `json:"configMap"`
}

// AuditWebhook has the values of the --audit-webhook flags.
type AuditWebhook struct {
	Webhook `json:",inline"`
	// +kubebuilder:validation:Enum="";batch;blocking;blocking-strict
	Mode                 string   `json:"mode,omitempty"`
	InitialBackoff       Duration `json:"initialBackoff,omitempty"`
	BatchBufferSize      int32    `json:"batchBufferSize,omitempty"`
	BatchMaxSize         int32    `json:"batchMaxSize,omitempty"`
	BatchMaxWait         Duration `json:"batchMaxWait,omitempty"`
	BatchThrottleEnable  *bool    `json:"batchThrottleEnable,omitempty"`
	BatchThrottleBurst   int32    `json:"batchThrottleBurst,omitempty"`
	BatchThrottleQPS     string   `json:"batchThrottleQPS,omitempty"`
	TruncateEnabled      *bool    `json:"truncateEnabled,omitempty"`
	TruncateMaxBatchSize int32    `json:"truncateMaxBatchSize,omitempty"`
	TruncateMaxEventSize int32    `json:"truncateMaxEventSize,omitempty"`
}
