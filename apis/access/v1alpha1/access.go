// Package v1alpha1 holds the answers of the access API, which tells how to log in, which workspaces a user can enter, and who can
// enter a workspace. They are plain JSON at fixed paths, and not resources: nothing is stored under these names.
package v1alpha1

// The paths of the API. Only SubjectsPath follows a prefix /clusters/<path>.
const (
	LoginPath      = "/access/v1alpha1/login"
	WorkspacesPath = "/access/v1alpha1/workspaces"
	SubjectsPath   = "/access/v1alpha1/subjects"
)

// UsualScopes are the OptionalScopes unless the installation names its own scopes.
var UsualScopes = []string{"offline_access", "profile", "email", "groups"}

// Login says where people get their tokens. Reading it takes no credentials.
type Login struct {
	// Issuer is the URL of the OIDC provider, and ClientID names a public client there.
	Issuer   string `json:"issuer"`
	ClientID string `json:"clientID"`
	// Scopes are always asked for, and OptionalScopes if the provider's discovery document lists them.
	Scopes         []string `json:"scopes"`
	OptionalScopes []string `json:"optionalScopes,omitempty"`
	// CertificateAuthority is the provider's, as PEM. Without it the system's authorities count.
	CertificateAuthority string `json:"certificateAuthority,omitempty"`
}

// WorkspaceList is one page of the workspaces that a user can enter, in the byte order of their paths.
type WorkspaceList struct {
	Items []Workspace `json:"items"`
	// Branches are, in a shallow list, the paths below which the user can enter something. A branch may also be an item,
	// on this page or an earlier one.
	Branches []string `json:"branches,omitempty"`
	// Continue asks for the next page. It is empty on the last.
	Continue string `json:"continue,omitempty"`
	// Unavailable names the shards that did not answer, and Indexing those that are still building their index after an upgrade.
	// Workspaces on either may be missing.
	Unavailable []string `json:"unavailable,omitempty"`
	Indexing    []string `json:"indexing,omitempty"`
}

// Workspace is one that a user can enter.
type Workspace struct {
	// Path is the canonical path, and Cluster the id.
	Path    string `json:"path"`
	Cluster string `json:"cluster"`
	Phase   string `json:"phase"`
	// Grants are the user's ClusterRoleBindings, but for the shared ones that every user has.
	Grants []Grant `json:"grants,omitempty"`
	// Denied appears only in an administrator's question about another user. A binding names the user or one of the given
	// groups, but that does not let them in, as when the workspace requires a further group.
	Denied bool `json:"denied,omitempty"`
}

// Grant is a binding of a role to one subject.
type Grant struct {
	// RoleKind is ClusterRole or Role.
	RoleKind string `json:"roleKind"`
	Role     string `json:"role"`
	// Binding names a ClusterRoleBinding, or a RoleBinding if Namespace is set.
	Binding   string `json:"binding"`
	Namespace string `json:"namespace,omitempty"`
	// Shared is set for a binding that applies in every workspace.
	Shared  bool    `json:"shared,omitempty"`
	Subject Subject `json:"subject"`
}

// Subject is a User, a Group, or a ServiceAccount with its namespace.
type Subject struct {
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	Namespace string `json:"namespace,omitempty"`
}

// SubjectList has all whom the bindings of a workspace name, in the order of kind, namespace and name.
type SubjectList struct {
	Items []SubjectAccess `json:"items"`
	// RequiredGroups is the workspace's annotation of that name. It shuts out users whatever their bindings.
	RequiredGroups string `json:"requiredGroups,omitempty"`
	// Shared is set if the bindings that apply in every workspace are included. Only the server's administrators see those.
	Shared bool `json:"shared,omitempty"`
	// Truncated is set if the workspace has too many bindings for one answer.
	Truncated bool `json:"truncated,omitempty"`
}

// SubjectAccess is what one subject has in a workspace.
type SubjectAccess struct {
	Subject `json:",inline"`
	// Enters says whether the bindings let the subject in. A user's groups are not known here, and may let them in too.
	Enters bool `json:"enters"`
	// Through is the ClusterRoleBinding that does. It is empty for a shared one that the caller may not see,
	// and for the workspace's own service accounts, which need none.
	Through string  `json:"through,omitempty"`
	Grants  []Grant `json:"grants"`
}
