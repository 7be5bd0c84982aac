package userinfo

import (
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// NamedWorkspaces returns those that a user's scopes, home or warrants speak of. In all others the user counts as the same.
func NamedWorkspaces(u user.Info) []logicalcluster.ID {
	named := appendNamed(nil, u, maxWarrantDepth)
	slices.Sort(named)
	return slices.Compact(named)
}

func appendNamed(named []logicalcluster.ID, u user.Info, depth int) []logicalcluster.ID {
	scope, _ := scopeOf(u)
	named = slices.AppendSeq(named, maps.Keys(scope))
	if home := Home(u); home != "" && home != Outside {
		named = append(named, home)
	}
	for _, text := range u.GetExtra()[WarrantExtra] {
		var warrant Warrant
		if depth > 0 && json.Unmarshal([]byte(text), &warrant) == nil {
			named = appendNamed(named, warrant.lender(), depth-1)
		}
	}
	return named
}
