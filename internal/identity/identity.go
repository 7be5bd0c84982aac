// Package identity names the groups that the server itself gives meaning to.
package identity

import (
	"slices"

	"k8s.io/apiserver/pkg/authentication/user"
)

// The privileged groups.
const (
	// Masters skip authorization, and the rules that guard the server's own fields.
	Masters = user.SystemPrivilegedGroup
	// Admins are cluster-admin in every workspace, but subject to admission.
	Admins = "system:kcp:admin"
	// Bootstrappers, ClusterAdmins and ExternalClusterAdmins may create and change LogicalClusters.
	Bootstrappers         = "system:kcp:tenancy:workspace-bootstrapper"
	ClusterAdmins         = "system:kcp:logical-cluster-admin"
	ExternalClusterAdmins = "system:kcp:external-logical-cluster-admin"
)

// In reports whether the user is in any of the groups.
func In(u user.Info, groups ...string) bool {
	return u != nil && slices.ContainsFunc(u.GetGroups(), func(group string) bool { return slices.Contains(groups, group) })
}

// IsSystem reports whether the user is trusted like the server's own controllers.
func IsSystem(u user.Info) bool {
	return In(u, Masters, Bootstrappers, ClusterAdmins, ExternalClusterAdmins)
}

// ScopesExtra is the key of the user's extras that confine a user to some workspaces.
const ScopesExtra = "authentication.kcp.io/scopes"
