package apiserver

import (
	"context"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// VirtualService is one kind of virtual workspace.
type VirtualService struct {
	// Parameters name the segments between the service's name and /clusters/.
	Parameters []string
	// Open checks their form. It runs before authentication, so it must read nothing. A proxy has none.
	Open func(parameters []string) (VirtualWorkspace, error)
}

// ConsumerParameter is the only one of its service, and names the one workspace that its requests are about. They go to that workspace's
// shard, and their /clusters/* stands for it, and may be left out.
const ConsumerParameter = "consumer"

// VirtualWorkspace is an access rule, a narrower catalog and a filter, on the one request path.
type VirtualWorkspace interface {
	// Enter decides on a request for the cluster in ctx, in place of that workspace's own authorization.
	Enter(ctx context.Context, attributes authorizer.Attributes) (*AccessScope, error)
}

// AccessScope is what a virtual workspace lets a request see and do. The zero value gives it the whole workspace.
type AccessScope struct {
	// As replaces the caller, and is then held to the workspace's own authorization.
	As user.Info
	// Grants, if set, answers the further questions that serving the request
	// raises in its workspace, such as whether an update may create.
	Grants func(authorizer.Attributes) (bool, error)

	// StillOpen, if set, is asked in place of Enter whether an open watch may go on. It must not use the request's context.
	StillOpen func(context.Context) error

	// APIs, if set, replace the workspace's catalog.
	APIs APIs
	// EmptyCore has discovery list the version v1 although APIs have nothing in it, as kcp does for initializers and terminators.
	EmptyCore bool
	// Filter hides objects. If it sets WasVisible, a watch needs only StillOpen,
	// since the filter then judges each event by the present.
	object.Filter
	// WriteConstraints are further conditions on writes.
	admissionchain.WriteConstraints
}

// APIs are the resources of a virtual workspace, as they are at the time of each call.
type APIs interface {
	// Lookup returns nil if there is no such resource.
	Lookup(r *kv.Reader, resource schema.GroupResource) (*catalog.Entry, error)
	List(r *kv.Reader) ([]*catalog.Entry, error)
}

// OneAPI is a virtual workspace's only resource, which never changes.
type OneAPI struct{ Entry *catalog.Entry }

// Lookup implements APIs.
func (o OneAPI) Lookup(_ *kv.Reader, resource schema.GroupResource) (*catalog.Entry, error) {
	if o.Entry.GroupResource() != resource {
		return nil, nil
	}
	return o.Entry, nil
}

// List implements APIs.
func (o OneAPI) List(*kv.Reader) ([]*catalog.Entry, error) { return []*catalog.Entry{o.Entry}, nil }

// grantedScope is an AccessScope with the request that it was given to.
type grantedScope struct {
	*AccessScope
	cluster logicalcluster.ID
	caller  authorizer.Attributes
}

func (h *handler) enter(ctx context.Context, virtual VirtualWorkspace, attributes authorizer.Attributes) (context.Context, error) {
	scope, err := virtual.Enter(ctx, attributes)
	if err != nil {
		return nil, err
	}
	stateOf(ctx).scope = &grantedScope{scope, logicalcluster.From(ctx), attributes}
	if scope.As == nil {
		return ctx, nil
	}
	ctx = request.WithUser(ctx, scope.As)
	return ctx, h.authorize(ctx, userinfo.AskedOf(attributes, scope.As))
}

// WithVirtualWorkspaces returns an authorizer that also allows what a request's AccessScope grants to its caller.
func WithVirtualWorkspaces(workspaces authorizer.UnconditionalAuthorizer) authorizer.Authorizer {
	return authorizer.AuthorizerFunc(func(ctx context.Context, attributes authorizer.Attributes) (authorizer.Decision, string, error) {
		p := scopeOf(ctx)
		if p != nil && p.Grants != nil && p.cluster == logicalcluster.From(ctx) && sameUser(p.caller.GetUser(), attributes.GetUser()) {
			if granted, err := p.Grants(attributes); err != nil {
				return authorizer.DecisionNoOpinion, "", object.APIError(err)
			} else if granted {
				return authorizer.DecisionAllow, "", nil
			}
			plural, _, _ := strings.Cut(p.caller.GetResource(), ":")
			// What the caller could do in the workspace itself must not widen its scope for the request's own resource.
			if attributes.GetAPIGroup() == p.caller.GetAPIGroup() && attributes.GetResource() == plural {
				return authorizer.DecisionNoOpinion, "this virtual workspace does not allow the verb " + attributes.GetVerb(), nil
			}
		}
		return workspaces.Authorize(ctx, attributes)
	})
}

// HandsOutRoles reports the question whether a role may be written beyond the writer's own rights. A virtual workspace
// that lets its caller write roles grants that: they are there to hand out rights, and hold none in the workspace.
func HandsOutRoles(question authorizer.Attributes) bool {
	return question.GetAPIGroup() == rbacv1.GroupName && (question.GetVerb() == "escalate" || question.GetVerb() == "bind")
}

// Granted is the check of a verb such as bind in any workspace.
type Granted = func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)

// OfRealCaller has other workspaces judge the caller, and not the user as whom a
// virtual lets them act. A borrowed identity so stays in the workspace that lent it.
func OfRealCaller(granted Granted) Granted {
	return func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error) {
		if p := scopeOf(ctx); p != nil && p.cluster != in {
			what.User = p.caller.GetUser()
		}
		return granted(ctx, in, what)
	}
}

func sameUser(a, b user.Info) bool { return a != nil && b != nil && a.GetName() == b.GetName() }
