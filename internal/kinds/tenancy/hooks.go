package tenancy

import (
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/klog/v2"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// hookKind is all that tells initializers from terminators.
type hookKind struct {
	name, hook, verb string
	// labelDomain starts the label of each pending hook.
	labelDomain string
	// phase is the one that the hooks hold a workspace in.
	phase       core.Phase
	pending     func(*core.LogicalClusterStatus) *[]core.Hook
	enabled     func(*tenancy.WorkspaceTypeSpec) bool
	permissions func(*tenancy.WorkspaceTypeSpec) []rbacv1.PolicyRule
}

var hookKinds = []hookKind{{
	name: "initializing", hook: "initializer", verb: "initialize", phase: core.PhaseInitializing,
	labelDomain: "initializer.internal.kcp.io/",
	enabled:     func(s *tenancy.WorkspaceTypeSpec) bool { return s.Initializer },
	pending:     func(s *core.LogicalClusterStatus) *[]core.Hook { return &s.Initializers },
	permissions: func(s *tenancy.WorkspaceTypeSpec) []rbacv1.PolicyRule { return s.InitializerPermissions },
}, {
	name: "terminating", hook: "terminator", verb: "terminate", phase: core.PhaseTerminating,
	labelDomain: "terminator.internal.kcp.io/",
	enabled:     func(s *tenancy.WorkspaceTypeSpec) bool { return s.Terminator },
	pending:     func(s *core.LogicalClusterStatus) *[]core.Hook { return &s.Terminators },
	permissions: func(s *tenancy.WorkspaceTypeSpec) []rbacv1.PolicyRule { return s.TerminatorPermissions },
}}

// service follows /services/ in the URL of the hooks' view.
func (k hookKind) service() string { return k.name + "workspaces" }

// describeHooks names each hook by the path of its type's workspace. One that this shard does not know keeps its id.
func (t *Tree) describeHooks(tx *kv.Tx, hooks []core.Hook) (names []string) {
	r := tx.WithoutPreconditions().WithConsistency(kv.CopiesOnly)
	for _, hook := range hooks {
		names = append(names, t.describeType(r, parseTypeID(string(hook))))
	}
	return names
}

// describeType is for messages, so a failure to find the path must not fail the caller.
func (t *Tree) describeType(r *kv.Reader, id typeID) string {
	home, err := t.clusters.Get(r, id.cluster)
	if err != nil {
		klog.V(2).InfoS("Cannot find the path of a type's workspace", "type", id, "err", err)
	}
	if home == nil {
		return id.String()
	}
	return string(home.Path.Join(id.name))
}
