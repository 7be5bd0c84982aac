package userinfo

import (
	"maps"
	"slices"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// The privileged groups.
const (
	// Masters skip authorization, and the checks that protect the server's own fields.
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

// AskedOf returns the same question about another user.
func AskedOf(question authorizer.Attributes, who user.Info) authorizer.Attributes {
	return askedOf{question, who}
}

type askedOf struct {
	authorizer.Attributes
	user user.Info
}

func (a askedOf) GetUser() user.Info { return a.user }

// The keys of a user's extras that the server reads.
const (
	// ScopesExtra confines a user to the workspaces that each of its values lists.
	ScopesExtra = "authentication.kcp.io/scopes"
	// HomeExtra holds the id of a service account's workspace.
	HomeExtra = "authentication.kcp.io/cluster-name"
	// WarrantExtra lends a user the rights of others, each given as JSON.
	WarrantExtra = "authorization.kcp.io/warrant"
)

// WithExtra returns a copy of the user in which a key has these values, or is absent if there are none.
func WithExtra(u user.Info, key string, values ...string) user.Info {
	extra := make(map[string][]string, len(u.GetExtra())+1)
	maps.Copy(extra, u.GetExtra())
	extra[key] = values
	if len(values) == 0 {
		delete(extra, key)
	}
	return &user.DefaultInfo{Name: u.GetName(), UID: u.GetUID(), Groups: u.GetGroups(), Extra: extra}
}
