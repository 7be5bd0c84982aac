package virtual

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/policy/authz"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// ServiceName follows /services/ in the URL.
const ServiceName = "apiexport"

// URL returns the address of an export's virtual workspace on the shard with that base.
func URL(base string, id logicalcluster.ID, export string) string {
	return base + "/services/" + ServiceName + "/" + string(id) + "/" + export
}

// Parameters follow the ServiceName.
var Parameters = []string{"workspace", "export"}

// Access decides in a provider's workspace, on whichever shard that is.
type Access interface {
	// Allows runs the workspace's whole chain of authorization.
	Allows(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)
	// PolicyAllows asks its maximal permission policy.
	PolicyAllows(r *kv.Reader, provider logicalcluster.ID, request authorizer.Attributes) (bool, error)
}

// Service returns the virtual workspaces of all exports.
func Service(deps Deps, exports *apiexport.Kinds, access Access) apiserver.VirtualService {
	return apiserver.VirtualService{
		Parameters: Parameters,
		Open: func(parameters []string) (apiserver.VirtualWorkspace, error) {
			path, err := logicalcluster.ParsePath(parameters[0])
			if err != nil {
				return nil, apierrors.NewBadRequest(err.Error())
			}
			return &virtualWorkspace{deps, exports, access, path, parameters[1]}, nil
		},
	}
}

// Deps are what the package is given.
type Deps struct {
	Objects  *object.Store
	Clusters *directory.Directory
	Catalog  *catalog.Catalog
}

// virtualWorkspace is what a URL names. Nothing of it has been looked up.
type virtualWorkspace struct {
	deps    Deps
	exports *apiexport.Kinds
	access  Access
	path    logicalcluster.Path
	export  string
}

// visit is one request that may see the export's content.
type visit struct {
	*virtualWorkspace
	*apiexport.Provided
	reader   *kv.Reader
	provider logicalcluster.ID
	// consumer is logicalcluster.Wildcard for all of them.
	consumer logicalcluster.ID
	request  authorizer.Attributes
	// entered is the rule by which a request for a resource was let in.
	entered rule
}

// Enter implements apiserver.VirtualWorkspace. The caller's right comes first, so that a caller without it learns nothing of the consumers.
func (v *virtualWorkspace) Enter(ctx context.Context, request authorizer.Attributes) (*apiserver.AccessScope, error) {
	r := v.deps.Objects.DB.Read(ctx)
	provider, err := v.deps.Clusters.Resolve(r, v.path)
	if err != nil {
		return nil, err
	}
	if err := v.admitCaller(ctx, provider, request); err != nil {
		return nil, err
	}
	provided, err := v.exports.Provided(r, provider, v.export)
	if err != nil {
		return nil, err
	}
	if provided == nil {
		return nil, apiserver.Refuse(request, fmt.Sprintf("the APIExport %.300q does not exist, or has no identity yet", v.export))
	}
	// A shard with no consumer yet has no copy of the export, and still serves its empty lists.
	if err := v.exports.KeepExport(r, provider, v.export); err != nil {
		return nil, err
	}
	return (&visit{
		virtualWorkspace: v, Provided: provided, reader: r, provider: provider, consumer: logicalcluster.From(ctx), request: request,
	}).accessScope()
}

func (v *virtualWorkspace) admitCaller(ctx context.Context, provider logicalcluster.ID, request authorizer.Attributes) error {
	if allowed, err := v.mayReach(ctx, provider, request.GetUser(), request.GetVerb()); err != nil || allowed {
		return err
	}
	return apiserver.Refuse(request, fmt.Sprintf("%s: it takes the verb %s on apiexports/content, and access, in the export's workspace",
		userinfo.AccessDenied, request.GetVerb()))
}

// stillOpen asks only about the caller. What consumers withdraw, the filter takes out of the watch, object by object.
func (v *visit) stillOpen(ctx context.Context) error {
	if err := v.admitCaller(ctx, v.provider, v.request); err != nil {
		return err
	}
	if claim, ok := v.entered.(*claimed); ok {
		if refusal, err := claim.checkMaximalPolicies(v.deps.Objects.DB.Read(ctx), v.request); err != nil {
			return err
		} else if refusal != "" {
			return apiserver.Refuse(v.request, refusal)
		}
	}
	return nil
}

func (v *virtualWorkspace) mayReach(ctx context.Context, provider logicalcluster.ID, who user.Info, verb string) (bool, error) {
	return v.access.Allows(ctx, provider, authorizer.AttributesRecord{
		User: who, Verb: verb, ResourceRequest: true, Name: v.export, Subresource: "content",
		APIGroup: apis.SchemeGroupVersion.Group, APIVersion: apis.SchemeGroupVersion.Version, Resource: v.exports.Exports.Resource.Name,
	})
}

func resourceOf(request authorizer.Attributes) schema.GroupResource {
	return schema.GroupResource{Group: request.GetAPIGroup(), Resource: request.GetResource()}
}

func (v *visit) accessScope() (*apiserver.AccessScope, error) {
	scope := &apiserver.AccessScope{APIs: apiSet{v}, StillOpen: v.stillOpen}
	if !v.request.IsResourceRequest() {
		return scope, nil
	}
	rule, err := v.ruleOf(v.request)
	if err != nil {
		return nil, err
	}
	if refusal, err := v.judge(rule, v.request); err != nil {
		return nil, err
	} else if refusal != "" {
		return nil, apiserver.Refuse(v.request, refusal)
	}
	v.entered = rule
	scope.Filter, scope.WriteConstraints, scope.Grants = rule.filter(), rule.writeConstraints(), v.grants
	entry, err := rule.entry(v.reader)
	if entry != nil && entry.Mirror != nil && v.consumer != logicalcluster.Wildcard {
		// A cached resource's objects have no tag or label that could tell a watch of their leaving, so it lasts while it would be let in.
		scope.Filter, scope.StillOpen = object.Filter{}, nil
		if claim, isClaimed := rule.(*claimed); isClaimed {
			scope.Visible = claim.covers
		}
	}
	return scope, err
}

// judge returns why a request for a resource is refused, or nothing.
func (v *visit) judge(rule rule, request authorizer.Attributes) (refusal string, err error) {
	if authz.IsServerOwnedStatus(request) {
		return "only the server writes the status of " + request.GetResource(), nil
	}
	return rule.refusal(request)
}

// grants answers as if the question were a request of its own, such as the create in an apply.
func (v *visit) grants(question authorizer.Attributes) (bool, error) {
	if apiserver.HandsOutRoles(question) || !question.IsResourceRequest() {
		return apiserver.HandsOutRoles(question), nil
	}
	if allowed, err := v.mayReach(v.reader.Context(), v.provider, question.GetUser(), question.GetVerb()); err != nil || !allowed {
		return false, err
	}
	rule, err := v.ruleOf(question)
	if err != nil {
		return false, err
	}
	refusal, err := v.judge(rule, question)
	return err == nil && refusal == "", err
}
