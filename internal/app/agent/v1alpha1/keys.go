package v1alpha1

// Domain ends the prefix of every key that the agent writes. Such keys are never copied, so a tenant cannot set them on a copy.
const Domain = "syncagent.kcp.io"

// The labels of a copy. The first is on everything that an agent makes, on either side.
const (
	AgentLabel         = Domain + "/agent-name"
	ClusterLabel       = Domain + "/remote-object-cluster"
	NamespaceHashLabel = Domain + "/remote-object-namespace-hash"
	NameHashLabel      = Domain + "/remote-object-name-hash"
	// ResourceLabel is a hash of the resource that consumers see, since one kind can be published under several names.
	ResourceLabel = Domain + "/remote-resource-hash"
)

// The annotations of a copy.
const (
	NamespaceAnnotation  = Domain + "/remote-object-namespace"
	NameAnnotation       = Domain + "/remote-object-name"
	UIDAnnotation        = Domain + "/remote-object-uid"
	GenerationAnnotation = Domain + "/remote-object-generation"
	PathAnnotation       = Domain + "/remote-object-workspace-path"
	// OwnerAnnotation says which agent has made the copy, and of what. Nothing without it is changed or deleted.
	OwnerAnnotation = Domain + "/copy-of"
	// AppliedAnnotation is a hash of what the agent last applied.
	AppliedAnnotation = Domain + "/applied"
)

// The annotations that people set.
const (
	// PropagationAnnotation, on an original, is background, foreground or orphan, and applies to the deletion of its copy.
	PropagationAnnotation = Domain + "/deletion-propagation-policy"
	// HoldPrefix starts annotations of an original that keep its copy for as long as one has a value.
	HoldPrefix = "finalizers.workload.kcp.io/"
	// KeepAnnotation, on a namespace that the agent has made, keeps it after its last copy has gone.
	KeepAnnotation = Domain + "/keep"
)

// Finalizer returns the one that an agent puts on originals.
func Finalizer(agent string) string { return "cleanup." + Domain + "/" + agent }

// UserDomain ends the prefix of the labels that say who needs a namespace or a related copy. It goes with the last of them.
const UserDomain = "used-by." + Domain

// UserPrefix starts those labels for one agent. The manifest's admission policy lets an agent write only where it finds one.
func UserPrefix(agent string) string { return agent + "." + UserDomain + "/" }
