package cachedresource

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	// ViewName follows /services/ in the URL of the replication view.
	ViewName = "replication"
	// SliceSetKind is the kind of replication set that holds one slice, for that view on other shards.
	SliceSetKind = "cached-slice"
)

// ViewParameters follow the ViewName.
var ViewParameters = []string{"workspace", "slice"}

// View returns the virtual workspaces in which a provider sees its cached resources as each consumer does.
func (k *Kinds) View() apiserver.VirtualService {
	return apiserver.VirtualService{Parameters: ViewParameters, Open: func(parameters []string) (apiserver.VirtualWorkspace, error) {
		path, err := logicalcluster.ParsePath(parameters[0])
		if err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
		return &view{k, path, parameters[1]}, nil
	}}
}

type view struct {
	*Kinds
	path  logicalcluster.Path
	slice string
}

// Enter implements apiserver.VirtualWorkspace.
func (v *view) Enter(ctx context.Context, request authorizer.Attributes) (*apiserver.AccessScope, error) {
	r := v.deps.Objects.DB.Read(ctx)
	provider, export, err := v.admitCaller(r, request)
	if err != nil {
		return nil, err
	}
	if err := v.deps.Copies.Keep(r, replication.Set{Kind: SliceSetKind, Cluster: provider, Name: v.slice}); err != nil {
		return nil, err
	}
	if err := v.deps.Exports.KeepExport(r, provider, export); err != nil {
		return nil, err
	}
	offered := viewAPIs{v, provider, export}
	if !request.IsResourceRequest() {
		return &apiserver.AccessScope{APIs: offered}, nil
	}
	consumer := logicalcluster.From(ctx)
	if consumer == logicalcluster.Wildcard {
		return nil, apierrors.NewBadRequest("all consumers have the same objects: name one of them in place of *")
	}
	provided, err := v.deps.Exports.Provided(r, provider, export)
	served := false
	if provided != nil {
		served, err = provided.Serves(r, consumer, schema.GroupResource{Group: request.GetAPIGroup(), Resource: request.GetResource()})
	}
	if err == nil && !served {
		err = apiserver.Refuse(request, "the workspace has no APIBinding to the slice's export that serves the resource")
	}
	return &apiserver.AccessScope{APIs: offered}, err
}

// admitCaller answers alike whether the slice is missing or forbidden.
func (v *view) admitCaller(r *kv.Reader, request authorizer.Attributes) (provider logicalcluster.ID, export string, _ error) {
	if !slices.Contains(apiexport.ReadVerbs, request.GetVerb()) {
		return "", "", apiserver.Refuse(request, "this virtual workspace can only be read")
	}
	provider, err := v.deps.Clusters.Resolve(r, v.path)
	if err != nil {
		return "", "", err
	}
	found, err := v.sliceNamed.Get(r, v.slices.Key(provider, "", v.slice))
	allowed := false
	if found != nil {
		export = found.Spec.Export.Name
		allowed, err = v.deps.Allows(r.Context(), provider, authorizer.AttributesRecord{
			User: request.GetUser(), Verb: request.GetVerb(), ResourceRequest: true, Name: export, Subresource: "content",
			APIGroup: apis.SchemeGroupVersion.Group, APIVersion: apis.SchemeGroupVersion.Version,
			Resource: v.deps.Exports.Exports.Resource.Name,
		})
	}
	if err == nil && !allowed {
		err = apiserver.Refuse(request, fmt.Sprintf(
			"%s: it takes the verb %s on apiexports/content of the slice's export, and access to its workspace",
			userinfo.AccessDenied, request.GetVerb()))
	}
	return provider, export, err
}

// viewAPIs are the resources of an export that have the view's slice as their storage.
type viewAPIs struct {
	*view
	provider logicalcluster.ID
	export   string
}

// List implements apiserver.APIs.
func (a viewAPIs) List(r *kv.Reader) ([]*catalog.Entry, error) {
	export, errExport := a.deps.Exports.Export(r, a.provider, a.export)
	provided, errProvided := a.deps.Exports.Provided(r, a.provider, a.export)
	if err := errors.Join(errExport, errProvided); err != nil || provided == nil {
		return nil, err
	}
	listed, err := provided.APIs(r)
	if listed == nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(listed.Entries), func(entry *catalog.Entry) bool {
		return entry.Mirror == nil || !slices.Contains(storedBy(export, a.slice), entry.GroupResource())
	}), nil
}

// Lookup implements apiserver.APIs.
func (a viewAPIs) Lookup(r *kv.Reader, resource schema.GroupResource) (*catalog.Entry, error) {
	entries, err := a.List(r)
	if i := slices.IndexFunc(entries, func(entry *catalog.Entry) bool { return entry.GroupResource() == resource }); i >= 0 {
		return entries[i], nil
	}
	return nil, err
}
