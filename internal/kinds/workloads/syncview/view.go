// Package syncview serves a sync target's view: one URL at which its agent sees, in all workspaces, the namespaces that are
// placed on it, their workloads, and the Secrets and ConfigMaps that those name. The tenant's Placement is its consent to that.
//
// Start with Enter in view.go. visible.go says what a target sees, and writes.go what it may change.
package syncview

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/workloads"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/assignment"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/stock"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Parameters follow workloads.ViewName in the URL.
var Parameters = []string{"workspace", "target"}

// Deps are what the package is given.
type Deps struct {
	Objects    *object.Store
	Clusters   *directory.Directory
	Catalog    *catalog.Catalog
	Namespaces *object.TypedStore[corev1.Namespace]
	Exports    *apiexport.Kinds
	Scheduler  *workloads.Scheduler
	// Allows runs a workspace's whole chain of authorization, on whichever shard that is.
	Allows func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)
}

type service struct {
	Deps
	assignments *kv.KeyProjection[assignment.Assignment]
	references  *kv.PrefixProjection[sets.Set[stock.Reference]]
}

// Service returns the views of all targets.
func Service(deps Deps) apiserver.VirtualService {
	s := &service{Deps: deps}
	s.assignments, s.references = object.Projection(deps.Namespaces, assignmentOf), kv.NewPrefixProjection(s.referencesIn)
	s.references.SkipDamaged = true
	return apiserver.VirtualService{
		Parameters: Parameters,
		Open: func(parameters []string) (apiserver.VirtualWorkspace, error) {
			path, err := logicalcluster.ParsePath(parameters[0])
			if err != nil {
				return nil, apierrors.NewBadRequest(err.Error())
			}
			return &view{s, path, parameters[1]}, nil
		},
	}
}

// view is what a URL names. Nothing of it has been looked up.
type view struct {
	*service
	path   logicalcluster.Path
	target string
}

// visit is one request of a caller who may sync the target.
type visit struct {
	*view
	reader  *kv.Reader
	request authorizer.Attributes
	// tenant is logicalcluster.Wildcard for all of them.
	provider, tenant logicalcluster.ID
}

var (
	namespaces = schema.GroupResource{Resource: "namespaces"}
	events     = schema.GroupResource{Resource: "events"}

	toRead = []string{"get", "list", "watch"}
	toSync = []string{"get", "list", "watch", "patch", "update"}
	// builtInVerbs has the built-in resources of a view. Those of the supported exports have toSync, and their status.
	builtInVerbs = map[schema.GroupResource][]string{
		namespaces: toSync, stock.Secrets: toRead, stock.ConfigMaps: toRead, events: {"get", "create"},
	}
)

// Enter implements apiserver.VirtualWorkspace. What is not placed on the target looks the same as what does not exist.
func (v *view) Enter(ctx context.Context, request authorizer.Attributes) (*apiserver.AccessScope, error) {
	r := v.Objects.DB.Read(ctx)
	provider, err := v.Clusters.Resolve(r, v.path)
	if err != nil {
		return nil, err
	}
	allowed, err := v.Allows(ctx, provider, authorizer.AttributesRecord{
		User: request.GetUser(), Verb: "sync", ResourceRequest: true, Name: v.target,
		APIGroup: workloads.TargetResource.Group, APIVersion: workload.SchemeGroupVersion.Version, Resource: workloads.TargetResource.Name,
	})
	if err != nil {
		return nil, err
	} else if !allowed {
		return nil, apiserver.Refuse(request,
			userinfo.AccessDenied+": it takes the verb sync on the SyncTarget, and access, in its workspace")
	}
	target, err := v.Scheduler.Target(r, provider, v.target)
	if err != nil {
		return nil, err
	} else if target == nil {
		return nil, apiserver.Refuse(request, fmt.Sprintf("the SyncTarget %.300q does not exist", v.target))
	}
	// A shard on which nobody binds an export has no copy of it, and still serves its empty lists.
	for _, supported := range target.Spec.SupportedAPIExports {
		if err := v.Exports.KeepExport(r, provider, supported.Export); err != nil {
			return nil, err
		}
	}

	visit := &visit{view: v, reader: r, request: request, provider: provider, tenant: logicalcluster.From(ctx)}
	if refusal, err := visit.refusal(); err != nil {
		return nil, err
	} else if refusal != "" {
		return nil, apiserver.Refuse(request, refusal)
	}
	return &apiserver.AccessScope{
		APIs: visit, Grants: func(authorizer.Attributes) (bool, error) { return false, nil },
		Filter:           object.Filter{Visible: visit.shows, Among: workloads.Placed(provider, v.target)},
		WriteConstraints: admissionchain.WriteConstraints{Prepare: visit.labelEvent, Check: visit.checkWrite, ByProvider: true},
	}, nil
}

func (v *visit) resource() schema.GroupResource {
	return schema.GroupResource{Group: v.request.GetAPIGroup(), Resource: v.request.GetResource()}
}

// refusal returns why the request is refused, or nothing.
func (v *visit) refusal() (string, error) {
	if !v.request.IsResourceRequest() {
		return "", nil
	}
	verbs, verb := builtInVerbs[v.resource()], v.request.GetVerb()
	if verbs == nil {
		if synced, err := v.supported(v.reader, v.resource()); err != nil || synced == nil {
			return fmt.Sprintf("the SyncTarget does not sync %.300s", v.resource()), err
		}
		verbs = toSync
	}
	switch {
	case !slices.Contains(verbs, verb):
		return fmt.Sprintf("a SyncTarget does not have the verb %s on %s", verb, v.resource()), nil
	case verb == "get" || v.tenant == logicalcluster.Wildcard:
		return "", nil
	}
	if placed, err := v.isPlaced(v.reader, v.tenant, v.request.GetNamespace()); err != nil || !placed {
		return "it is not placed on the SyncTarget", err
	}
	return "", nil
}

func (v *visit) allSupported(r *kv.Reader) ([]workloads.Supported, error) {
	target, err := v.Scheduler.Target(r, v.provider, v.target)
	if err != nil || target == nil {
		return nil, err
	}
	all, _, err := v.Scheduler.Supported(r, v.provider, target)
	return all, err
}

// supported returns nil if the target does not sync the resource.
func (v *visit) supported(r *kv.Reader, resource schema.GroupResource) (*workloads.Supported, error) {
	all, err := v.allSupported(r)
	if i := slices.IndexFunc(all, func(one workloads.Supported) bool { return one.GroupResource() == resource }); i >= 0 {
		return &all[i], err
	}
	return nil, err
}

// Lookup implements apiserver.APIs.
func (v *visit) Lookup(r *kv.Reader, resource schema.GroupResource) (*catalog.Entry, error) {
	if verbs := builtInVerbs[resource]; verbs != nil {
		return v.Catalog.BuiltInNamed(resource).Narrow(verbs), nil
	}
	synced, err := v.supported(r, resource)
	if err != nil || synced == nil {
		return nil, err
	}
	return synced.Narrow(toSync, "status"), nil
}

// List implements apiserver.APIs.
func (v *visit) List(r *kv.Reader) (entries []*catalog.Entry, _ error) {
	for _, entry := range v.Catalog.BuiltIn() {
		if verbs := builtInVerbs[entry.GroupResource()]; verbs != nil {
			entries = append(entries, entry.Narrow(verbs))
		}
	}
	all, err := v.allSupported(r)
	for _, synced := range all {
		entries = append(entries, synced.Narrow(toSync, "status"))
	}
	return entries, err
}
