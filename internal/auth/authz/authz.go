// Package authz decides what a user may do in a workspace.
package authz

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/cluster"
	"github.com/coppice-dev/coppice/internal/identity"
	"github.com/coppice-dev/coppice/internal/logical"
)

// accessDenied is the same for a missing workspace and a forbidden one.
const accessDenied = "access denied"

// Authorizer lets in masters and admins.
type Authorizer struct{ Clusters *cluster.Directory }

// Authorize implements authorizer.UnconditionalAuthorizer for the workspace in ctx.
func (a *Authorizer) Authorize(ctx context.Context, attributes authorizer.Attributes) (authorizer.Decision, string, error) {
	id, who := logical.From(ctx), attributes.GetUser()
	if identity.In(who, identity.Masters) || (id == "" && slices.Contains([]string{"/healthz", "/livez", "/readyz"}, attributes.GetPath())) {
		return authorizer.DecisionAllow, "", nil
	}
	if id == "" && attributes.GetPath() == "/metrics" {
		id = logical.Root
	}
	info, err := a.Clusters.Get(a.Clusters.Table.Store().DB.Read(ctx), id)
	serversOwn := attributes.GetAPIGroup() == "apis.kcp.io" && attributes.GetSubresource() == "status" && strings.HasPrefix(attributes.GetResource(), "api")
	if info == nil || serversOwn || !identity.In(who, identity.Admins) {
		return authorizer.DecisionNoOpinion, accessDenied, err
	}
	return authorizer.DecisionAllow, "", nil
}

// Granted reports whether the roles of a workspace allow something, whether or not the user may enter it.
func (a *Authorizer) Granted(_ context.Context, _ logical.ID, what authorizer.AttributesRecord) (bool, error) {
	return identity.In(what.User, identity.Masters, identity.Admins), nil
}
