package tenancy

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
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/descriptor"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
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
func (t *Tree) Services() map[string]apiserver.VirtualService {
	only := apiserver.OneAPI{Entry: t.readOnlyClusters()}
	services := map[string]apiserver.VirtualService{}
	for _, kind := range hookKinds {
		services[kind.service()] = apiserver.VirtualService{
			Parameters: ServiceParameters()[kind.service()],
			Open: func(parameters []string) (apiserver.VirtualWorkspace, error) {
				if _, err := logicalcluster.ParsePath(parameters[0]); err != nil {
					return nil, apierrors.NewBadRequest(fmt.Sprintf("%.200q is not the name of a hook, which is <workspace>:<type>",
						parameters[0]))
				}
				return &hookView{Tree: t, kind: kind, name: parameters[0], apis: only}, nil
			},
		}
	}
	return services
}

// readOnlyClusters is the entry of logicalclusters, with the verbs that it has across workspaces. Its status has none there.
func (t *Tree) readOnlyClusters() *catalog.Entry {
	entry := *t.env.Catalog.BuiltInNamed(t.clusters.Store.Resource.GroupResource())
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

// hookView shows a type's controller the workspaces that are waiting for it.
type hookView struct {
	*Tree
	kind hookKind
	name string
	apis apiserver.APIs
}

// Enter implements apiserver.View.
func (v *hookView) Enter(ctx context.Context, request authorizer.Attributes) (*apiserver.AccessScope, error) {
	r, id := v.env.Objects.DB.Read(ctx).WithConsistency(kv.Fresh), logicalcluster.From(ctx)
	owner, allowed, err := v.authorize(r, request.GetUser())
	if err != nil {
		return nil, err
	}
	if !allowed {
		return nil, apiserver.Refuse(request,
			fmt.Sprintf("%s: it takes the verb %s on the WorkspaceType %s", userinfo.AccessDenied, v.kind.verb, v.name))
	}
	hook, clusters := core.Hook(owner.String()), v.clusters.Store.Resource
	if id == logicalcluster.Wildcard || (request.GetAPIGroup() == clusters.Group && request.GetResource() == clusters.Name) {
		return &apiserver.AccessScope{
			APIs: v.apis, EmptyCore: true,
			Filter: object.Filter{Visible: func(stored *object.Stored) (bool, error) {
				lc, err := v.clusters.Store.Open(stored)
				return v.holds(hook, lc), err
			}},
			WriteConstraints: admissionchain.WriteConstraints{
				Check: func(a admission.Attributes) error { return v.onlyRemoves(r, hook, a) },
			},
		}, nil
	}

	lc, err := v.logicalCluster(r, id)
	if err != nil {
		return nil, err
	}
	if !v.holds(hook, lc) {
		return nil, apiserver.Refuse(request,
			fmt.Sprintf("%s: no such workspace is waiting for the %s %s", userinfo.AccessDenied, v.kind.hook, v.name))
	}
	return v.enterContent(r, owner, lc, request)
}

// authorize finds the hook's type, which the URL may name by path, and checks the caller's verb on it.
func (v *hookView) authorize(r *kv.Reader, who user.Info) (owner typeID, allowed bool, err error) {
	cut := strings.LastIndexByte(v.name, ':')
	owner.name = v.name[cut+1:]
	if owner.cluster, err = v.clusters.Resolve(r, logicalcluster.Path(v.name[:max(cut, 0)])); err != nil {
		return owner, false, err
	}
	if userinfo.In(who, userinfo.Masters) {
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
func (v *hookView) onlyRemoves(r *kv.Reader, hook core.Hook, a admission.Attributes) error {
	write, err := admissionchain.Typed[core.LogicalCluster](r, a)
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
func (v *hookView) enterContent(
	r *kv.Reader, owner typeID, lc *core.LogicalCluster, request authorizer.Attributes,
) (*apiserver.AccessScope, error) {
	found, err := v.typeByID(r, owner)
	if err != nil {
		return nil, err
	}
	if found == nil {
		return nil, apiserver.Refuse(request, fmt.Sprintf("the WorkspaceType %s has been deleted, and its permissions with it", v.name))
	}
	rules, creator := v.kind.permissions(&found.Spec), lc.Spec.CreatedBy
	switch {
	case len(rules) > 0:
	case creator != nil:
		return &apiserver.AccessScope{As: userinfo.AsCreatorOf(logicalcluster.From(r.Context()), asUser(creator))}, nil
	default:
		// Masters made it for nobody, and may do everything.
		rules = []rbacv1.PolicyRule{{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"*"}}}
	}
	// Every route that names no resource only describes the workspace, and clients need those to start.
	if request.IsResourceRequest() && !covers(rules, request) {
		return nil, apiserver.Refuse(request, fmt.Sprintf("the %sPermissions of the WorkspaceType %s do not allow it", v.kind.hook, v.name))
	}
	// Any tenant can write a type, so its permissions must not lift a provider's cap.
	id := logicalcluster.From(r.Context())
	if within, err := v.env.WithinMaximalPolicy(r, id, request); err != nil {
		return nil, err
	} else if !within {
		return nil, apiserver.Refuse(request, "the maximal permission policy of the API's provider does not allow it")
	}
	return &apiserver.AccessScope{Grants: func(further authorizer.Attributes) (bool, error) {
		if apiserver.HandsOutRoles(further) || !further.IsResourceRequest() || !covers(rules, further) {
			return apiserver.HandsOutRoles(further), nil
		}
		return v.env.WithinMaximalPolicy(r, id, further)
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
