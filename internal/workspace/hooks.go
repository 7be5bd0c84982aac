package workspace

import (
	rbacv1 "k8s.io/api/rbac/v1"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
)

// hookKind is all that tells initializers from terminators.
type hookKind struct {
	name, hook, verb string
	// phase is the one that the hooks hold a workspace in.
	phase       core.Phase
	pending     func(*core.LogicalClusterStatus) *[]core.Hook
	permissions func(*tenancy.WorkspaceTypeSpec) []rbacv1.PolicyRule
}

var hookKinds = []hookKind{{
	name: "initializing", hook: "initializer", verb: "initialize", phase: core.PhaseInitializing,
	pending:     func(s *core.LogicalClusterStatus) *[]core.Hook { return &s.Initializers },
	permissions: func(s *tenancy.WorkspaceTypeSpec) []rbacv1.PolicyRule { return s.InitializerPermissions },
}, {
	name: "terminating", hook: "terminator", verb: "terminate", phase: core.PhaseTerminating,
	pending:     func(s *core.LogicalClusterStatus) *[]core.Hook { return &s.Terminators },
	permissions: func(s *tenancy.WorkspaceTypeSpec) []rbacv1.PolicyRule { return s.TerminatorPermissions },
}}

// service follows /services/ in the URL of the hooks' view.
func (k hookKind) service() string { return k.name + "workspaces" }

func (k hookKind) labelDomain() string { return k.hook + ".internal.kcp.io/" }
