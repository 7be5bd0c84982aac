package authz

import (
	"context"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/policy/rbac"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Authorizer is the chain of authorizers. It finds the workspace with logicalcluster.From.
type Authorizer struct {
	config   *Config
	db       *kv.DB
	clusters *directory.Directory
	catalog  *catalog.Catalog
	policy   *rbac.Policy
	chain    []authorizer.AuthorizerFunc
	// consistency is that of its reads from other shards.
	consistency kv.Consistency
}

// New puts the chain together in the configured order.
func New(config *Config, clusters *directory.Directory, apis *catalog.Catalog, roles *rbac.Policy) *Authorizer {
	a := &Authorizer{config: config, db: clusters.Store.Objects().DB, clusters: clusters, catalog: apis, policy: roles}
	a.linkChain()
	return a
}

// WithConsistency returns an Authorizer that reads other shards' roles with that consistency.
func (a *Authorizer) WithConsistency(consistency kv.Consistency) *Authorizer {
	other := *a
	other.consistency, other.chain = consistency, nil
	other.linkChain()
	return &other
}

func (a *Authorizer) read(ctx context.Context) *kv.Reader {
	r := a.db.Read(ctx)
	if a.consistency != kv.Replicated {
		r = r.WithConsistency(a.consistency)
	}
	return r
}

func (a *Authorizer) linkChain() {
	links := map[string]authorizer.AuthorizerFunc{
		groupsLink: allowSystemMasters, pathsLink: a.allowPaths, rbacLink: a.checkWorkspace, webhookLink: a.askWebhook,
	}
	for _, name := range a.config.order {
		a.chain = append(a.chain, links[name])
	}
}

// Explain decides, and gives the full reason. That of a refusal is for the audit
// log alone. A link that fails ends the chain: it might have denied.
func (a *Authorizer) Explain(ctx context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
	var reasons []string
	for _, link := range a.chain {
		switch decision, reason, err := link(ctx, request); {
		case err != nil:
			return authorizer.DecisionNoOpinion, "", object.APIError(err)
		case decision != authorizer.DecisionNoOpinion:
			return decision, reason, nil
		case reason != "":
			reasons = append(reasons, reason)
		}
	}
	return authorizer.DecisionNoOpinion, strings.Join(reasons, "; "), nil
}

// Authorize is Explain with a reason that anyone may see.
func (a *Authorizer) Authorize(ctx context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
	decision, reason, err := a.Explain(ctx, request)
	if decision != authorizer.DecisionAllow {
		reason = userinfo.AccessDenied
	}
	return decision, reason, err
}

// Granted reports whether the roles of a workspace allow something, whether or not the user may enter it.
func (a *Authorizer) Granted(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error) {
	if userinfo.In(what.User, userinfo.Masters) {
		return true, nil
	}
	r := a.read(ctx)
	if info, err := a.clusters.Get(r, in); err != nil || info == nil || IsServerOwnedStatus(what) {
		return false, err
	}
	grant, err := a.policy.In(r, in).Allows(userinfo.SubjectIn(in, what.User), what)
	return grant != nil, err
}

// Rules lists what RBAC grants a user. It is incomplete if a webhook may allow more.
func (a *Authorizer) Rules(ctx context.Context, who user.Info, namespace string) (rules []rbacv1.PolicyRule, incomplete bool, err error) {
	id := logicalcluster.From(ctx)
	rules, err = a.policy.In(a.read(ctx), id).Rules(userinfo.SubjectIn(id, who), namespace)
	return rules, a.config.webhook != nil, object.APIError(err)
}

func allowSystemMasters(_ context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
	if userinfo.In(request.GetUser(), userinfo.Masters) {
		return authorizer.DecisionAllow, "", nil
	}
	return authorizer.DecisionNoOpinion, "", nil
}

// allowPaths opens nothing below a prefix, where an answer would show that the workspace exists.
func (a *Authorizer) allowPaths(ctx context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
	if logicalcluster.From(ctx) == "" && !request.IsResourceRequest() && a.config.IsOpen(request.GetPath()) {
		return authorizer.DecisionAllow, "", nil
	}
	return authorizer.DecisionNoOpinion, "", nil
}
