package server

import (
	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/accessapi"
)

func (a *assembly) installAccessAPI() {
	a.accessAPI = accessapi.New(accessapi.Deps{
		Objects: a.objects, Jobs: a.jobs, Peers: a.peers, Placement: a.placement, Clusters: a.clusters,
		Policy: a.rbac, Authorizer: a.access.Authorizer,
	})
}

// endpoints are what people and outside verifiers ask at fixed paths.
func (a *assembly) endpoints() map[string]apiserver.Endpoint {
	return map[string]apiserver.Endpoint{
		access.LoginPath:      apiserver.JSONEndpoint(a.sources.Login),
		access.WorkspacesPath: apiserver.JSONEndpoint(a.accessAPI.Workspaces),
		access.SubjectsPath:   apiserver.JSONEndpoint(a.accessAPI.Subjects),

		apiserver.IssuerDiscoveryPath: apiserver.JSONEndpoint(a.issuer.Discovery),
		apiserver.IssuerKeysPath:      apiserver.JSONEndpoint(a.issuer.Keys),
	}
}

// needsNoCredentials reports the paths at which a request without any is anonymous, and not refused.
func (c *credentials) needsNoCredentials(path string) bool {
	return apiserver.IsPublic(path) || c.authorization.IsOpen(path)
}
