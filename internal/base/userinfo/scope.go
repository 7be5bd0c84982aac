package userinfo

import (
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

const scopePrefix = "cluster:"

// Scope returns the value of ScopesExtra that stands for one workspace.
func Scope(id logicalcluster.ID) string { return scopePrefix + string(id) }

// scopeOf returns the workspaces that every one of the user's scopes lists.
func scopeOf(u user.Info) (ids map[logicalcluster.ID]bool, confined bool) {
	for _, value := range u.GetExtra()[ScopesExtra] {
		common := map[logicalcluster.ID]bool{}
		for entry := range strings.SplitSeq(value, ",") {
			if id, ok := strings.CutPrefix(entry, scopePrefix); ok && (!confined || ids[logicalcluster.ID(id)]) {
				common[logicalcluster.ID(id)] = true
			}
		}
		ids, confined = common, true
	}
	return ids, confined
}

// Confine adds a scope, which can only narrow those that the user has. The workspace becomes the user's Origin.
func Confine(u user.Info, id logicalcluster.ID) user.Info {
	scopes := u.GetExtra()[ScopesExtra]
	if len(scopes) > 0 && scopes[len(scopes)-1] == Scope(id) {
		return u
	}
	return WithExtra(u, ScopesExtra, append(slices.Clip(scopes), Scope(id))...)
}

// Origin returns the workspace that has made up a user's name, as that of its service account or by impersonation, or nothing.
func Origin(u user.Info) logicalcluster.ID {
	if scopes := u.GetExtra()[ScopesExtra]; len(scopes) > 0 {
		if id := strings.TrimPrefix(scopes[len(scopes)-1], scopePrefix); logicalcluster.ValidName(id) {
			return logicalcluster.ID(id)
		}
	}
	if home := Home(u); home != Outside {
		return home
	}
	return ""
}

// AsCreatorOf returns the user as whom a workspace's initializers and terminators act for its creator.
// A scope cannot have listed the new workspace, so it is moved there. A service
// account needs no such help: it is the admin under its GlobalName.
func AsCreatorOf(id logicalcluster.ID, creator user.Info) user.Info {
	if scope, confined := scopeOf(creator); !confined || scope[Home(creator)] {
		return creator
	}
	return WithExtra(creator, ScopesExtra, Scope(id))
}
