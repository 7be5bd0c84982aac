package dispatch

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

var errNotForProviders = errors.New("a provider may ask only what the requesting user can do with the provider's own resources")

// celAuthorizer answers CEL's authorizer for the workspace in which the object
// lies. It names that workspace itself, since CEL passes no request's context.
type celAuthorizer struct {
	deps           Deps
	cluster, owner logicalcluster.ID
}

func (w *write) authorizer() celAuthorizer { return celAuthorizer{w.plugin.deps, w.cluster, w.owner} }

// Authorize implements authorizer.UnconditionalAuthorizer.
func (c celAuthorizer) Authorize(ctx context.Context, question authorizer.Attributes) (authorizer.Decision, string, error) {
	ctx = logicalcluster.With(ctx, c.cluster)
	// An account that has signed in names its workspace; one from authorizer.serviceAccount() does not.
	who := question.GetUser()
	named := userinfo.IsServiceAccount(who) && userinfo.Home(who) == ""
	if c.owner == c.cluster {
		if named {
			question = userinfo.AskedOf(question, userinfo.WithDefaultHome(who, c.cluster))
		}
		decision, reason, err := c.deps.Authorizer.Authorize(ctx, question)
		return decision, reason, object.APIError(err)
	}

	// A provider must not be able to map its consumers' roles, nor learn their names from a reason.
	if named || !question.IsResourceRequest() {
		return authorizer.DecisionNoOpinion, "", errNotForProviders
	}
	entry, err := c.deps.Catalog.Lookup(c.deps.Objects.DB.Read(ctx), c.cluster, schema.GroupResource{
		Group: question.GetAPIGroup(), Resource: question.GetResource(),
	})
	if err != nil {
		return authorizer.DecisionNoOpinion, "", object.APIError(err)
	}
	if entry == nil || entry.Provider != c.owner {
		return authorizer.DecisionNoOpinion, "", errNotForProviders
	}
	decision, _, err := c.deps.Authorizer.Authorize(ctx, question)
	return decision, "", object.APIError(err)
}
