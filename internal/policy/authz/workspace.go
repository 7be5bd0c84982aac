package authz

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/policy/rbac"
)

// entering is what everyone but a workspace's own service accounts must be granted first.
var entering authorizer.Attributes = authorizer.AttributesRecord{Verb: "access", Path: "/"}

// passGates is the link named RBAC. Its denials also shut out the webhook.
func (a *Authorizer) passGates(ctx context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
	id, r := logicalcluster.From(ctx), a.read(ctx)
	if id == "" && !request.IsResourceRequest() && request.GetPath() == "/metrics" {
		id = logicalcluster.Root
	}
	info, err := a.clusters.Get(r, id)
	if err != nil || info == nil {
		return authorizer.DecisionNoOpinion, "the request names no existing workspace", err
	}
	subject, roles := userinfo.SubjectIn(id, request.GetUser()), a.policy.In(r, id)

	entrant, admitted := meetRequiredGroups(subject, info.RequiredGroups)
	if !admitted {
		return authorizer.DecisionDeny, fmt.Sprintf("the workspace requires the groups %q", info.RequiredGroups), nil
	}
	if allowed, err := mayEnter(roles, entrant); err != nil || !allowed {
		return authorizer.DecisionNoOpinion, `no ClusterRoleBinding grants the verb "access" on "/"`, err
	}
	if IsServersOwn(request) {
		return authorizer.DecisionDeny, "only the server writes the status of " + request.GetResource(), nil
	}
	if within, err := a.WithinMaximalPolicy(r, id, request); err != nil || !within {
		return authorizer.DecisionNoOpinion, "the maximal permission policy of the API's provider does not allow it", err
	}
	grant, err := roles.Allows(subject, request)
	if err != nil || grant == nil {
		return authorizer.DecisionNoOpinion, "RBAC: no binding allows it", err
	}
	return authorizer.DecisionAllow, "RBAC: allowed by " + grant.String(), nil
}

// meetRequiredGroups returns the subject that must then be granted access.
func meetRequiredGroups(subject userinfo.Subject, required string) (entrant userinfo.Subject, admitted bool) {
	if required == "" || subject.LocalAccount ||
		subject.In(userinfo.Masters, userinfo.Admins, userinfo.Bootstrappers, userinfo.ClusterAdmins, userinfo.ExternalClusterAdmins) {
		return subject, true
	}
	for alternative := range strings.SplitSeq(required, ";") {
		if !slices.ContainsFunc(strings.Split(alternative, ","), func(group string) bool { return !subject.In(strings.TrimSpace(group)) }) {
			return subject, true
		}
	}
	// A service account cannot join a group. But any tenant can make one, so being authenticated must not let it in.
	subject.Groups = slices.DeleteFunc(slices.Clone(subject.Groups), func(group string) bool { return group == user.AllAuthenticated })
	return subject, subject.ForeignAccount
}

func mayEnter(roles *rbac.Workspace, subject userinfo.Subject) (bool, error) {
	if subject.LocalAccount || subject.In(userinfo.ClusterAdmins) {
		return true, nil
	}
	grant, err := roles.Allows(subject, entering)
	return grant != nil, err
}

// IsServersOwn reports the statuses on which the isolation of bound APIs rests.
func IsServersOwn(request authorizer.Attributes) bool {
	return request.GetSubresource() == "status" && request.GetAPIGroup() == apis.SchemeGroupVersion.Group &&
		slices.Contains([]string{"apibindings", "apiexports"}, request.GetResource())
}
