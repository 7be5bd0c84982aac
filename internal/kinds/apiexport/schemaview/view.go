// Package schemaview is the virtual workspace that shows the APIResourceSchemas behind one workspace's bindings, to someone who
// cannot enter the providers' workspaces.
//
// Start with Service in view.go. The schemas are made from the published exports: storage.go lists them, and watch.go compares
// them from one revision to the next.
package schemaview

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/registry/rest"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// ServiceName follows /services/ in the URL.
const ServiceName = "apiresourceschema"

// Parameters follow the ServiceName.
var Parameters = []string{apiserver.ConsumerParameter}

// Deps are what the package is given.
type Deps struct {
	DB      *kv.DB
	Catalog *catalog.Catalog
	Exports *apiexport.Kinds
	// Allows runs a workspace's whole chain of authorization.
	Allows func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)
}

// Service returns the views of all workspaces.
func Service(deps Deps) apiserver.VirtualService {
	stored := deps.Catalog.BuiltInNamed(deps.Exports.Schemas.Resource.GroupResource()).Narrow(apiexport.ReadVerbs)
	entry := *stored
	entry.Load = func(r *kv.Reader) (descriptor.Implementation, error) {
		implementation, err := stored.Load(r)
		return api{implementation, deps}, err
	}
	return apiserver.VirtualService{Parameters: Parameters, Open: func(parameters []string) (apiserver.VirtualWorkspace, error) {
		if !logicalcluster.ValidName(parameters[0]) {
			return nil, apierrors.NewBadRequest(fmt.Sprintf("%.200q is not the id of a workspace", parameters[0]))
		}
		return view{deps, logicalcluster.ID(parameters[0]), apiserver.OneAPI{Entry: &entry}}, nil
	}}
}

type view struct {
	Deps
	consumer logicalcluster.ID
	apis     apiserver.APIs
}

// Enter implements apiserver.VirtualWorkspace.
func (v view) Enter(ctx context.Context, request authorizer.Attributes) (*apiserver.AccessScope, error) {
	if logicalcluster.From(ctx) != v.consumer || !slices.Contains(apiexport.ReadVerbs, request.GetVerb()) {
		return nil, apiserver.Refuse(request,
			"this virtual workspace can only be read, and has only the workspace that its URL starts with")
	}
	allowed, err := v.Allows(ctx, v.consumer, authorizer.AttributesRecord{
		User: request.GetUser(), Verb: "get", ResourceRequest: true,
		APIGroup: apis.SchemeGroupVersion.Group, APIVersion: apis.SchemeGroupVersion.Version, Resource: v.Exports.Bindings.Resource.Name,
	})
	if err == nil && !allowed {
		err = apiserver.Refuse(request, userinfo.AccessDenied+": it takes the verb get on all apibindings, and access, in the workspace")
	}
	return &apiserver.AccessScope{APIs: v.apis}, err
}

// api is that of the stored APIResourceSchemas, on another storage.
type api struct {
	descriptor.Implementation
	deps Deps
}

func (a api) Endpoint(version, subresource string) (*descriptor.Endpoint, error) {
	stored, err := a.Implementation.Endpoint(version, subresource)
	if stored == nil {
		return nil, err
	}
	return &descriptor.Endpoint{Scope: stored.Scope, Storage: &schemas{stored.Storage, stored.Storage.(rest.Lister), a.deps}}, err
}
