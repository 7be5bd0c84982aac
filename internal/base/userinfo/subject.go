package userinfo

import (
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

const (
	clusterGroupPrefix = "system:cluster:"
	maxWarrantDepth    = 8
)

// Subject is all that a user, with their warrants, counts as in one workspace.
type Subject struct {
	Names, Groups []string
	// LocalAccount and ForeignAccount report a service account of this workspace, and of another.
	LocalAccount, ForeignAccount bool
}

// SubjectIn applies a user's scopes, home and warrants to a workspace.
func SubjectIn(id logicalcluster.ID, u user.Info) Subject {
	var s Subject
	if u != nil {
		s.add(id, u)
		s.addWarrants(id, u, maxWarrantDepth)
	}
	return s
}

// In reports whether the subject is in any of the groups.
func (s Subject) In(groups ...string) bool {
	return slices.ContainsFunc(s.Groups, func(group string) bool { return slices.Contains(groups, group) })
}

func (s *Subject) add(id logicalcluster.ID, u user.Info) {
	scope, confined := scopeOf(u)
	home := Home(u)
	// An account that another workspace has impersonated is itself only there.
	hasGlobalName := home != "" && (!confined || scope[home] || scope[id])
	if hasGlobalName {
		s.Names = append(s.Names, GlobalName(u))
	}
	if (!confined || scope[id]) && (home == "" || home == id) {
		s.Names, s.Groups = append(s.Names, u.GetName()), append(s.Groups, u.GetGroups()...)
		s.LocalAccount = s.LocalAccount || IsServiceAccount(u)
		return
	}

	// Here the user's name and groups could be someone else's. What is left is where they come from.
	if In(u, user.AllAuthenticated) {
		s.Groups = append(s.Groups, user.AllAuthenticated)
	}
	if hasGlobalName {
		s.Groups, s.ForeignAccount = append(s.Groups, clusterGroupPrefix+string(home)), true
		return
	}
	s.Names = append(s.Names, user.Anonymous)
	for _, origin := range slices.Sorted(maps.Keys(scope)) {
		s.Groups = append(s.Groups, clusterGroupPrefix+string(origin))
	}
}

// Warrant is a user as JSON, as in a value of WarrantExtra.
type Warrant struct {
	User   string              `json:"user"`
	UID    string              `json:"uid,omitempty"`
	Groups []string            `json:"groups,omitempty"`
	Extra  map[string][]string `json:"extra,omitempty"`
}

func (w Warrant) lender() user.Info {
	return &user.DefaultInfo{Name: w.User, UID: w.UID, Groups: w.Groups, Extra: w.Extra}
}

func (s *Subject) addWarrants(id logicalcluster.ID, u user.Info, depth int) {
	for _, text := range u.GetExtra()[WarrantExtra] {
		var warrant Warrant
		if depth == 0 || json.Unmarshal([]byte(text), &warrant) != nil {
			continue // what cannot be read lends nothing
		}
		lender := warrant.lender()
		if IsServiceAccount(lender) && Home(lender) == "" {
			continue // it would be local everywhere
		}
		s.add(id, lender)
		s.addWarrants(id, lender, depth-1)
	}
}

// AccessDenied is the only reason that a refused caller is given.
const AccessDenied = "access denied"
