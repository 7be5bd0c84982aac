package serviceaccount

import (
	"cmp"

	"github.com/golang-jwt/jwt/v5"
	"k8s.io/apimachinery/pkg/types"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// legacyIssuer marks the tokens that lie in Secrets.
const legacyIssuer = "kubernetes/serviceaccount"

// claims are those of either kind of token, under the names that Kubernetes and kcp give them.
type claims struct {
	jwt.RegisteredClaims
	Bound *holder `json:"kubernetes.io,omitempty"`

	LegacyCluster    logicalcluster.ID `json:"kubernetes.io/serviceaccount/clusterName,omitempty"`
	LegacyNamespace  string            `json:"kubernetes.io/serviceaccount/namespace,omitempty"`
	LegacySecret     string            `json:"kubernetes.io/serviceaccount/secret.name,omitempty"`
	LegacyAccount    string            `json:"kubernetes.io/serviceaccount/service-account.name,omitempty"`
	LegacyAccountUID types.UID         `json:"kubernetes.io/serviceaccount/service-account.uid,omitempty"`
	// FormerCluster is LegacyCluster in the tokens that stores of format 1 may hold.
	FormerCluster logicalcluster.ID `json:"kubernetes/serviceaccount/clusterName,omitempty"`
}

// holder names the objects with which a token dies.
type holder struct {
	Cluster   logicalcluster.ID `json:"clusterName"`
	Namespace string            `json:"namespace"`
	Account   reference         `json:"serviceaccount"`
	Secret    *reference        `json:"secret,omitempty"`
}

type reference struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
}

func (c *claims) isLegacy() bool { return c.Issuer == legacyIssuer }

// holder is the zero value for a token that names none.
func (c *claims) holder() holder {
	switch {
	case c.isLegacy():
		return holder{
			cmp.Or(c.LegacyCluster, c.FormerCluster), c.LegacyNamespace,
			reference{c.LegacyAccount, c.LegacyAccountUID}, &reference{Name: c.LegacySecret},
		}
	case c.Bound != nil:
		return *c.Bound
	}
	return holder{}
}

// HomeOf returns the workspace that a token says it is from, or nothing. It verifies nothing: only that workspace's shard can.
func HomeOf(token string) logicalcluster.ID {
	c := &claims{}
	if _, _, err := jwt.NewParser().ParseUnverified(token, c); err != nil {
		return ""
	}
	return c.holder().Cluster
}
