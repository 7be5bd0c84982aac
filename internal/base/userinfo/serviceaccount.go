package userinfo

import (
	"strings"

	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// Outside is the home of service accounts that the server did not issue, such
// as those of a Kubernetes cluster. They are foreign in every workspace.
const Outside logicalcluster.ID = "system:external"

// IsServiceAccount goes by the name alone, as RBAC does.
func IsServiceAccount(u user.Info) bool {
	return strings.HasPrefix(u.GetName(), serviceaccount.ServiceAccountUsernamePrefix)
}

// Home returns the workspace of a service account. It is empty for other users,
// and for an account that names none, which a review means as a local one.
func Home(u user.Info) logicalcluster.ID {
	switch homes := u.GetExtra()[HomeExtra]; {
	case !IsServiceAccount(u) || len(homes) == 0:
		return ""
	case len(homes) > 1 || homes[0] == "":
		return Outside
	default:
		return logicalcluster.ID(homes[0])
	}
}

// WithDefaultHome gives a service account that names no workspace this one.
func WithDefaultHome(u user.Info, home logicalcluster.ID) user.Info {
	if !IsServiceAccount(u) || Home(u) != "" {
		return u
	}
	return WithExtra(u, HomeExtra, string(home))
}

// GlobalName returns a name that means this user, and no other, in every workspace.
func GlobalName(u user.Info) string {
	home := Home(u)
	if home == "" {
		return u.GetName()
	}
	return "system:kcp:serviceaccount:" + string(home) + ":" + strings.TrimPrefix(u.GetName(), serviceaccount.ServiceAccountUsernamePrefix)
}
