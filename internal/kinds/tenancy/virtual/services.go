package virtual

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Deps are what the package is given.
type Deps struct {
	DB       *kv.DB
	Clusters *directory.Directory
	Catalog  *catalog.Catalog
	Types    *workspacetype.Types
	// Granted reports whether the roles of a workspace allow something, whether or not the user may enter it.
	Granted func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)
	// WithinMaximalPolicy reports whether a request passes the maximal permission policy of its resource, if that has one.
	WithinMaximalPolicy func(r *kv.Reader, in logicalcluster.ID, request authorizer.Attributes) (bool, error)
}

// ServiceParameters returns the parameters of each of the Services, for a proxy.
func ServiceParameters() map[string][]string {
	parameters := map[string][]string{}
	for _, kind := range workspace.WaitingPhases {
		parameters[kind.Service()] = []string{kind.Controller}
	}
	return parameters
}

// Services returns the virtual workspaces of initializers and terminators.
func Services(deps Deps) map[string]apiserver.VirtualService {
	only := apiserver.OneAPI{Entry: readOnlyClusters(deps.Catalog)}
	services := map[string]apiserver.VirtualService{}
	for _, kind := range workspace.WaitingPhases {
		services[kind.Service()] = apiserver.VirtualService{
			Parameters: ServiceParameters()[kind.Service()],
			Open: func(parameters []string) (apiserver.VirtualWorkspace, error) {
				if _, err := logicalcluster.ParsePath(parameters[0]); err != nil {
					const format = "%.200q is not the name of the %s of a type, which is <workspace>:<type>"
					return nil, apierrors.NewBadRequest(fmt.Sprintf(format, parameters[0], kind.Controller))
				}
				return &virtualWorkspace{deps: deps, kind: kind, name: parameters[0], apis: only}, nil
			},
		}
	}
	return services
}

// readOnlyClusters is the entry of logicalclusters, with the verbs that it has across workspaces. Its status has none there.
func readOnlyClusters(served *catalog.Catalog) *catalog.Entry {
	entry := *served.BuiltInNamed(directory.Resource.GroupResource())
	description := *entry.Description
	version := description.Versions[0]
	description.Versions = []descriptor.Version{{
		Name: version.Name, Verbs: []string{"get", "list", "watch"},
		Subresources: []descriptor.Subresource{{Name: "status", Kind: version.Subresources[0].Kind}},
	}}
	description.Hash += "/hooks"
	entry.Description = &description
	return &entry
}
