package virtual

import (
	"context"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/component-helpers/auth/rbac/validation"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// virtualWorkspace shows a type's controller the workspaces that are waiting for it.
type virtualWorkspace struct {
	deps Deps
	kind workspace.WaitingPhase
	name string
	apis apiserver.APIs
}

// Enter implements apiserver.VirtualWorkspace.
func (v *virtualWorkspace) Enter(ctx context.Context, request authorizer.Attributes) (*apiserver.AccessScope, error) {
	r, id := v.deps.DB.Read(ctx).WithConsistency(kv.Fresh), logicalcluster.From(ctx)
	owner, allowed, err := v.authorize(r, request.GetUser())
	if err != nil {
		return nil, err
	}
	if !allowed {
		return nil, apiserver.Refuse(request,
			fmt.Sprintf("%s: it takes the verb %s on the WorkspaceType %s", userinfo.AccessDenied, v.kind.Verb, v.name))
	}
	controller, clusters := core.Hook(owner.String()), v.deps.Clusters.Store.Resource
	if id == logicalcluster.Wildcard || (request.GetAPIGroup() == clusters.Group && request.GetResource() == clusters.Name) {
		return &apiserver.AccessScope{
			APIs: v.apis, EmptyCore: true,
			Filter: object.Filter{Visible: func(stored *object.Stored) (bool, error) {
				lc, err := v.deps.Clusters.Store.Open(stored)
				return v.waitsFor(controller, lc), err
			}},
			WriteConstraints: admissionchain.WriteConstraints{
				Check: func(a admission.Attributes) error { return v.onlyRemoves(r, controller, a) },
			},
		}, nil
	}

	lc, err := workspace.Cluster(r, v.deps.Clusters, id)
	if err != nil {
		return nil, err
	}
	if !v.waitsFor(controller, lc) {
		return nil, apiserver.Refuse(request,
			fmt.Sprintf("%s: no such workspace is waiting for the %s %s", userinfo.AccessDenied, v.kind.Controller, v.name))
	}
	return v.enterContent(r, owner, lc, request)
}

// authorize finds the controller's type, which the URL may name by path, and checks the caller's verb on it.
func (v *virtualWorkspace) authorize(r *kv.Reader, who user.Info) (owner workspacetype.ID, allowed bool, err error) {
	cut := strings.LastIndexByte(v.name, ':')
	owner.Name = v.name[cut+1:]
	if owner.Cluster, err = v.deps.Clusters.Resolve(r, logicalcluster.Path(v.name[:max(cut, 0)])); err != nil {
		return owner, false, err
	}
	if userinfo.In(who, userinfo.Masters) {
		return owner, true, nil
	}
	if home, err := v.deps.Clusters.Get(r, owner.Cluster); err != nil || home == nil {
		return owner, false, err
	}
	allowed, err = v.deps.Granted(r.Context(), owner.Cluster, workspacetype.Attributes(who, v.kind.Verb, owner.Name))
	return owner, allowed, err
}

func (v *virtualWorkspace) waitsFor(controller core.Hook, lc *core.LogicalCluster) bool {
	return lc != nil && lc.Status.Phase == v.kind.Phase && slices.Contains(*v.kind.Pending(&lc.Status), controller)
}

// onlyRemoves sees the object as it would be stored, so it holds for every verb and patch type.
func (v *virtualWorkspace) onlyRemoves(r *kv.Reader, controller core.Hook, a admission.Attributes) error {
	write, err := admissionchain.Typed[core.LogicalCluster](r, a)
	if err != nil {
		return err
	}
	if write.Old != nil && write.New != nil {
		wanted := write.Old.Status.DeepCopy()
		pending := v.kind.Pending(wanted)
		*pending = slices.DeleteFunc(*pending, func(h core.Hook) bool { return h == controller })
		if equality.Semantic.DeepEqual(*wanted, write.New.Status) {
			return nil
		}
	}
	return workspace.Invalid(a, field.Invalid(field.NewPath("status", v.kind.Controller+"s"), field.OmitValueType{},
		fmt.Sprintf("only removing the %q %s is supported", controller, v.kind.Controller)))
}

// enterContent lets the controller act within its type's permissions, or else as the workspace's creator.
func (v *virtualWorkspace) enterContent(
	r *kv.Reader, owner workspacetype.ID, lc *core.LogicalCluster, request authorizer.Attributes,
) (*apiserver.AccessScope, error) {
	found, err := v.deps.Types.Get(r, owner)
	if err != nil {
		return nil, err
	}
	if found == nil {
		return nil, apiserver.Refuse(request, fmt.Sprintf("the WorkspaceType %s has been deleted, and its permissions with it", v.name))
	}
	rules, creator := v.kind.Permissions(&found.Spec), lc.Spec.CreatedBy
	switch {
	case len(rules) > 0:
	case creator != nil:
		return &apiserver.AccessScope{As: userinfo.AsCreatorOf(logicalcluster.From(r.Context()), workspace.AsUser(creator))}, nil
	default:
		// A member of system:masters made it for nobody, and may do everything.
		rules = []rbacv1.PolicyRule{{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"*"}}}
	}
	// Every route that names no resource only describes the workspace, and clients need those to start.
	if request.IsResourceRequest() && !covers(rules, request) {
		return nil, apiserver.Refuse(request,
			fmt.Sprintf("the %sPermissions of the WorkspaceType %s do not allow it", v.kind.Controller, v.name))
	}
	// Any tenant can write a type, so its permissions must not lift a provider's maximal permission policy.
	id := logicalcluster.From(r.Context())
	if within, err := v.deps.WithinMaximalPolicy(r, id, request); err != nil {
		return nil, err
	} else if !within {
		return nil, apiserver.Refuse(request, "the maximal permission policy of the API's provider does not allow it")
	}
	return &apiserver.AccessScope{Grants: func(further authorizer.Attributes) (bool, error) {
		if apiserver.HandsOutRoles(further) || !further.IsResourceRequest() || !covers(rules, further) {
			return apiserver.HandsOutRoles(further), nil
		}
		return v.deps.WithinMaximalPolicy(r, id, further)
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
