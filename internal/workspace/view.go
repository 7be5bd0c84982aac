package workspace

import (
	"context"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/component-helpers/auth/rbac/validation"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/admit"
	"github.com/coppice-dev/coppice/internal/api"
	"github.com/coppice-dev/coppice/internal/catalog"
	"github.com/coppice-dev/coppice/internal/foreign"
	"github.com/coppice-dev/coppice/internal/identity"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/serve"
	"github.com/coppice-dev/coppice/internal/store"
)

// ServiceParameters returns the parameters of each of the Services, for a proxy.
func ServiceParameters() map[string][]string {
	parameters := map[string][]string{}
	for _, kind := range hookKinds {
		parameters[kind.service()] = []string{kind.hook}
	}
	return parameters
}

// Services returns the virtual workspaces of initializers and terminators.
func (t *Tree) Services() map[string]serve.Service {
	only := serve.OneAPI{Entry: t.readOnlyClusters()}
	services := map[string]serve.Service{}
	for _, kind := range hookKinds {
		services[kind.service()] = serve.Service{
			Parameters: ServiceParameters()[kind.service()],
			Open: func(parameters []string) (serve.View, error) {
				if _, err := logical.ParsePath(parameters[0]); err != nil {
					return nil, apierrors.NewBadRequest(fmt.Sprintf("%.200q is not the name of a hook, which is <workspace>:<type>", parameters[0]))
				}
				return &hookView{Tree: t, kind: kind, name: parameters[0], apis: only}, nil
			},
		}
	}
	return services
}

// readOnlyClusters is the entry of logicalclusters, with the verbs that it has across workspaces. Its status has none there.
func (t *Tree) readOnlyClusters() *catalog.Entry {
	entry := *t.env.Catalog.BuiltInNamed(t.clusters.Table.Resource.GroupResource())
	description := *entry.Description
	version := description.Versions[0]
	description.Versions = []api.Version{{
		Name: version.Name, Verbs: []string{"get", "list", "watch"},
		Subresources: []api.Subresource{{Name: "status", Kind: version.Subresources[0].Kind}},
	}}
	description.Hash += "/hooks"
	entry.Description = &description
	return &entry
}

// hookView shows a type's controller the workspaces that are waiting for it.
type hookView struct {
	*Tree
	kind hookKind
	name string
	apis serve.APIs
}

// Enter implements serve.View.
func (v *hookView) Enter(ctx context.Context, request authorizer.Attributes) (*serve.Passage, error) {
	r, id := v.env.Objects.DB.Read(foreign.Fresh(ctx)), logical.From(ctx)
	owner, allowed, err := v.authorize(r, request.GetUser())
	if err != nil {
		return nil, err
	}
	if !allowed {
		return nil, serve.Refuse(request, fmt.Sprintf("%s: it takes the verb %s on the WorkspaceType %s", identity.AccessDenied, v.kind.verb, v.name))
	}
	hook, clusters := core.Hook(owner.String()), v.clusters.Table.Resource
	if id == logical.Wildcard || (request.GetAPIGroup() == clusters.Group && request.GetResource() == clusters.Name) {
		return &serve.Passage{
			APIs: v.apis, EmptyCore: true,
			Filter: object.Filter{Visible: func(stored *object.Stored) (bool, error) {
				lc, err := v.clusters.Table.Open(stored)
				return v.holds(hook, lc), err
			}},
			Terms: admit.Terms{Check: func(a admission.Attributes) error { return v.onlyRemoves(r, hook, a) }},
		}, nil
	}

	lc, err := v.logicalCluster(r, id)
	if err != nil {
		return nil, err
	}
	if !v.holds(hook, lc) {
		return nil, serve.Refuse(request, fmt.Sprintf("%s: no such workspace is waiting for the %s %s", identity.AccessDenied, v.kind.hook, v.name))
	}
	return v.enterContent(r, owner, lc, request)
}

// authorize finds the hook's type, which the URL may name by path, and checks the caller's verb on it.
func (v *hookView) authorize(r *store.Reader, who user.Info) (owner typeID, allowed bool, err error) {
	cut := strings.LastIndexByte(v.name, ':')
	owner.name = v.name[cut+1:]
	if owner.cluster, err = v.clusters.Resolve(r, logical.Path(v.name[:max(cut, 0)])); err != nil {
		return owner, false, err
	}
	if identity.In(who, identity.Masters) {
		return owner, true, nil
	}
	if home, err := v.clusters.Get(r, owner.cluster); err != nil || home == nil {
		return owner, false, err
	}
	allowed, err = v.env.Granted(r.Context(), owner.cluster, typeAttributes(who, v.kind.verb, owner.name))
	return owner, allowed, err
}

func (v *hookView) holds(hook core.Hook, lc *core.LogicalCluster) bool {
	return lc != nil && lc.Status.Phase == v.kind.phase && slices.Contains(*v.kind.pending(&lc.Status), hook)
}

// onlyRemoves sees the object as it would be stored, so it holds for every verb and patch type.
func (v *hookView) onlyRemoves(r *store.Reader, hook core.Hook, a admission.Attributes) error {
	write, err := admit.Typed[core.LogicalCluster](r, a)
	if err != nil {
		return err
	}
	if write.Old != nil && write.New != nil {
		wanted := write.Old.Status.DeepCopy()
		pending := v.kind.pending(wanted)
		*pending = slices.DeleteFunc(*pending, func(h core.Hook) bool { return h == hook })
		if equality.Semantic.DeepEqual(*wanted, write.New.Status) {
			return nil
		}
	}
	return invalid(a, field.Invalid(field.NewPath("status", v.kind.hook+"s"), field.OmitValueType{},
		fmt.Sprintf("only removing the %q %s is supported", hook, v.kind.hook)))
}

// enterContent lets the controller act within its type's permissions, or else as the workspace's creator.
func (v *hookView) enterContent(r *store.Reader, owner typeID, lc *core.LogicalCluster, request authorizer.Attributes) (*serve.Passage, error) {
	found, err := v.typeByID(r, owner)
	if err != nil {
		return nil, err
	}
	if found == nil {
		return nil, serve.Refuse(request, fmt.Sprintf("the WorkspaceType %s has been deleted, and its permissions with it", v.name))
	}
	rules, creator := v.kind.permissions(&found.Spec), lc.Spec.CreatedBy
	switch {
	case len(rules) > 0:
	case creator != nil:
		return &serve.Passage{As: identity.AsCreatorOf(logical.From(r.Context()), asUser(creator))}, nil
	default:
		// Masters made it for nobody, and may do everything.
		rules = []rbacv1.PolicyRule{{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"*"}}}
	}
	// Every route that names no resource only describes the workspace, and clients need those to start.
	if request.IsResourceRequest() && !covers(rules, request) {
		return nil, serve.Refuse(request, fmt.Sprintf("the %sPermissions of the WorkspaceType %s do not allow it", v.kind.hook, v.name))
	}
	// Any tenant can write a type, so its permissions must not lift a provider's cap.
	id := logical.From(r.Context())
	if within, err := v.env.WithinCap(r, id, request); err != nil {
		return nil, err
	} else if !within {
		return nil, serve.Refuse(request, "the maximal permission policy of the API's provider does not allow it")
	}
	return &serve.Passage{Grants: func(further authorizer.Attributes) (bool, error) {
		if serve.HandsOutRoles(further) || !further.IsResourceRequest() || !covers(rules, further) {
			return serve.HandsOutRoles(further), nil
		}
		return v.env.WithinCap(r, id, further)
	}}, nil
}

func covers(rules []rbacv1.PolicyRule, request authorizer.Attributes) bool {
	needed := rbacv1.PolicyRule{
		Verbs: []string{request.GetVerb()}, APIGroups: []string{request.GetAPIGroup()},
		Resources: []string{strings.TrimSuffix(request.GetResource()+"/"+request.GetSubresource(), "/")},
	}
	if request.GetName() != "" {
		needed.ResourceNames = []string{request.GetName()}
	}
	covered, _ := validation.Covers(rules, []rbacv1.PolicyRule{needed})
	return covered
}
