package identity

import (
	"fmt"
	"slices"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/logical"
)

// guardedGroups mean something beyond one workspace's roles, so no workspace can hand them out.
var guardedGroups = []string{Masters, Admins, Bootstrappers, ClusterAdmins, ExternalClusterAdmins, user.AllAuthenticated}

// Impersonate returns who a caller becomes, given that a workspace allows them
// to impersonate wanted. It fails if that would reach beyond the workspace.
func Impersonate(id logical.ID, caller, wanted user.Info) (user.Info, error) {
	if id != "" && id != logical.Wildcard {
		wanted = WithDefaultHome(wanted, id)
	}
	if In(caller, Masters) {
		return wanted, nil
	}
	own := SubjectIn(id, WithExtra(caller, WarrantExtra))
	for _, group := range guardedGroups {
		if In(wanted, group) && !own.In(group) {
			return nil, fmt.Errorf("only members of the group %s can ask for it", group)
		}
	}
	// A warrant has scopes of its own, so the one added below would not hold it.
	for _, warrant := range wanted.GetExtra()[WarrantExtra] {
		if !slices.Contains(caller.GetExtra()[WarrantExtra], warrant) {
			return nil, fmt.Errorf("the extra %s can only repeat the requestor's own", WarrantExtra)
		}
	}
	if homes := wanted.GetExtra()[HomeExtra]; len(homes) > 0 && !slices.Equal(homes, []string{string(id)}) {
		return nil, fmt.Errorf("the extra %s can only name this workspace", HomeExtra)
	}
	return Confine(wanted, id), nil
}
