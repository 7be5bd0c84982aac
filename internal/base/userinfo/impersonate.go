package userinfo

import (
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// protectedGroups mean something beyond one workspace's roles, so no workspace can hand them out.
var protectedGroups = []string{Masters, Admins, Bootstrappers, ClusterAdmins, ExternalClusterAdmins, user.AllAuthenticated}

// Impersonate returns who a caller becomes, given that a workspace allows them to impersonate wanted, and also each of
// the lenders: the users of the warrants that the caller does not hold. It fails if that would reach beyond the workspace.
func Impersonate(id logicalcluster.ID, caller, wanted user.Info) (who user.Info, lenders []user.Info, err error) {
	if id != "" && id != logicalcluster.Wildcard {
		wanted = WithDefaultHome(wanted, id)
	}
	if In(caller, Masters) {
		return wanted, nil, nil
	}
	c := confinement{id: id, own: SubjectIn(id, WithExtra(caller, WarrantExtra))}
	who, err = c.apply(wanted, caller.GetExtra()[WarrantExtra], maxWarrantDepth)
	return who, c.lenders, err
}

// confinement holds a user, and each of their warrants, to one workspace.
type confinement struct {
	id      logicalcluster.ID
	own     Subject
	lenders []user.Info
	bytes   int
}

// maxWarrantBytes bounds what is encoded anew, which doubles its escapes with each level.
const maxWarrantBytes = 64 << 10

// apply leaves the held warrants as they are. Any other is confined by itself, since it does not share its holder's scopes.
func (c *confinement) apply(wanted user.Info, held []string, depth int) (user.Info, error) {
	for _, group := range protectedGroups {
		if In(wanted, group) && !c.own.In(group) {
			return nil, fmt.Errorf("only members of the group %s can ask for it", group)
		}
	}
	warrants := slices.Clone(wanted.GetExtra()[WarrantExtra])
	for i, text := range warrants {
		if slices.Contains(held, text) {
			continue
		}
		var warrant Warrant
		if err := json.Unmarshal([]byte(text), &warrant); err != nil {
			return nil, fmt.Errorf("the extra %s must be a user as JSON: %w", WarrantExtra, err)
		}
		if depth == 0 {
			return nil, fmt.Errorf("warrants nest at most %d deep", maxWarrantDepth)
		}
		c.lenders = append(c.lenders, warrant.lender())
		lender, err := c.apply(warrant.lender(), nil, depth-1)
		if err != nil {
			return nil, err
		}
		warrant.Extra = lender.GetExtra()
		confined, err := json.Marshal(warrant)
		if err != nil {
			return nil, err
		}
		c.bytes += len(confined)
		if c.bytes > maxWarrantBytes {
			return nil, fmt.Errorf("the warrants are larger than %d bytes", maxWarrantBytes)
		}
		warrants[i] = string(confined)
	}
	return Confine(WithExtra(wanted, WarrantExtra, warrants...), c.id), nil
}
