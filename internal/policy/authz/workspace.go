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

// checkWorkspace is the authorizer named RBAC. It looks up what decide asks about.
func (a *Authorizer) checkWorkspace(ctx context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
	id, r := logicalcluster.From(ctx), a.read(ctx)
	if id == "" && !request.IsResourceRequest() && request.GetPath() == "/metrics" {
		id = logicalcluster.Root
	}
	info, err := a.clusters.Get(r, id)
	if err != nil || info == nil {
		return authorizer.DecisionNoOpinion, "the request names no existing workspace", err
	}
	return decide(userinfo.SubjectIn(id, request.GetUser()), request, workspace{
		requiredGroups:      info.RequiredGroups,
		findGrant:           grantFinder(a.policy.In(r, id)),
		withinMaximalPolicy: func() (bool, error) { return a.WithinMaximalPolicy(r, id, request) },
	})
}

// AllowsWhateverItHolds reports whether a request that is within its resource's maximal permission policy is allowed in an existing
// workspace, whatever roles and required groups that has. It reads nothing of the workspace, and does not ask the webhook.
func (a *Authorizer) AllowsWhateverItHolds(ctx context.Context, id logicalcluster.ID, request authorizer.Attributes) (bool, error) {
	if userinfo.In(request.GetUser(), userinfo.Masters) && slices.Contains(a.config.order, groupsLink) {
		return true, nil
	}
	subject := userinfo.SubjectIn(id, request.GetUser())
	if !slices.Contains(a.config.order, rbacLink) || !skipsRequiredGroups(subject) {
		return false, nil
	}
	// A workspace can only add to what the shared bindings grant.
	decision, _, err := decide(subject, request, workspace{
		findGrant:           grantFinder(a.policy.StoredIn(a.read(ctx), logicalcluster.SystemAdmin)),
		withinMaximalPolicy: func() (bool, error) { return true, nil },
	})
	return err == nil && decision == authorizer.DecisionAllow, err
}

func grantFinder(roles *rbac.Workspace) func(userinfo.Subject, authorizer.Attributes) (fmt.Stringer, error) {
	return func(subject userinfo.Subject, request authorizer.Attributes) (fmt.Stringer, error) {
		grant, err := roles.Allows(subject, request)
		if grant == nil {
			return nil, err
		}
		return grant, err
	}
}

// workspace is what a decision may need to know. The functions are called only if the checks before them have passed.
type workspace struct {
	requiredGroups string
	// findGrant returns the binding that allows a request, or nil.
	findGrant           func(userinfo.Subject, authorizer.Attributes) (fmt.Stringer, error)
	withinMaximalPolicy func() (bool, error)
}

// decide makes the checks in order, and the first that fails gives the reason. A denial, unlike no opinion, also shuts out the webhook.
func decide(subject userinfo.Subject, request authorizer.Attributes, in workspace) (authorizer.Decision, string, error) {
	entrant, admitted := meetRequiredGroups(subject, in.requiredGroups)
	if !admitted {
		return authorizer.DecisionDeny, fmt.Sprintf("the workspace requires the groups %q", in.requiredGroups), nil
	}
	if allowed, err := mayEnter(in, entrant); err != nil || !allowed {
		return authorizer.DecisionNoOpinion, `no ClusterRoleBinding grants the verb "access" on "/"`, err
	}
	if IsServerOwnedStatus(request) {
		return authorizer.DecisionDeny, "only the server writes the status of " + request.GetResource(), nil
	}
	if within, err := in.withinMaximalPolicy(); err != nil || !within {
		return authorizer.DecisionNoOpinion, "the maximal permission policy of the API's provider does not allow it", err
	}
	grant, err := in.findGrant(subject, request)
	if err != nil || grant == nil {
		return authorizer.DecisionNoOpinion, "RBAC: no binding allows it", err
	}
	return authorizer.DecisionAllow, "RBAC: allowed by " + grant.String(), nil
}

// meetRequiredGroups returns the subject that must then be granted access.
func meetRequiredGroups(subject userinfo.Subject, required string) (entrant userinfo.Subject, admitted bool) {
	if required == "" || skipsRequiredGroups(subject) {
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

func skipsRequiredGroups(subject userinfo.Subject) bool {
	return subject.LocalAccount ||
		subject.In(userinfo.Masters, userinfo.Admins, userinfo.Bootstrappers, userinfo.ClusterAdmins, userinfo.ExternalClusterAdmins)
}

func mayEnter(in workspace, subject userinfo.Subject) (bool, error) {
	if subject.LocalAccount || subject.In(userinfo.ClusterAdmins) {
		return true, nil
	}
	grant, err := in.findGrant(subject, entering)
	return grant != nil, err
}

// IsServerOwnedStatus reports the statuses on which the isolation of bound APIs rests.
func IsServerOwnedStatus(request authorizer.Attributes) bool {
	return request.GetSubresource() == "status" && request.GetAPIGroup() == apis.SchemeGroupVersion.Group &&
		slices.Contains([]string{"apibindings", "apiexports"}, request.GetResource())
}
