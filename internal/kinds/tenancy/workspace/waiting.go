package workspace

import (
	rbacv1 "k8s.io/api/rbac/v1"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
)

// WaitingPhase is a phase in which a workspace waits for controllers. It has all that tells initializers from terminators.
type WaitingPhase struct {
	Phase core.Phase
	// Name is the phase's in a type's status, Controller that of the controllers, and Verb the one that they need on the type.
	Name, Controller, Verb string
	// Pending points to the list of the controllers that a workspace still waits for.
	Pending func(*core.LogicalClusterStatus) *[]core.Hook
	// Enabled reports whether a type has such a controller, and Permissions returns what that may do.
	Enabled     func(*tenancy.WorkspaceTypeSpec) bool
	Permissions func(*tenancy.WorkspaceTypeSpec) []rbacv1.PolicyRule
	// labelDomain starts the label of each pending controller.
	labelDomain string
}

// WaitingPhases are Initializing and Terminating.
var WaitingPhases = []WaitingPhase{{
	Name: "initializing", Controller: "initializer", Verb: "initialize", Phase: core.PhaseInitializing,
	labelDomain: "initializer.internal.kcp.io/",
	Enabled:     func(s *tenancy.WorkspaceTypeSpec) bool { return s.Initializer },
	Pending:     func(s *core.LogicalClusterStatus) *[]core.Hook { return &s.Initializers },
	Permissions: func(s *tenancy.WorkspaceTypeSpec) []rbacv1.PolicyRule { return s.InitializerPermissions },
}, {
	Name: "terminating", Controller: "terminator", Verb: "terminate", Phase: core.PhaseTerminating,
	labelDomain: "terminator.internal.kcp.io/",
	Enabled:     func(s *tenancy.WorkspaceTypeSpec) bool { return s.Terminator },
	Pending:     func(s *core.LogicalClusterStatus) *[]core.Hook { return &s.Terminators },
	Permissions: func(s *tenancy.WorkspaceTypeSpec) []rbacv1.PolicyRule { return s.TerminatorPermissions },
}}

// Service follows /services/ in the URL of the controllers' virtual workspace.
func (k WaitingPhase) Service() string { return k.Name + "workspaces" }
