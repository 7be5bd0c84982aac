package server

import (
	"context"
	"fmt"
	"net/http"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	stockauthorizer "k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/storage/value"

	corev1alpha1 "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/admit"
	"github.com/coppice-dev/coppice/internal/auth/authz"
	"github.com/coppice-dev/coppice/internal/auth/policy"
	"github.com/coppice-dev/coppice/internal/catalog"
	"github.com/coppice-dev/coppice/internal/cluster"
	"github.com/coppice-dev/coppice/internal/custom"
	"github.com/coppice-dev/coppice/internal/endpoints"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/core"
	"github.com/coppice-dev/coppice/internal/kinds/rbac"
	"github.com/coppice-dev/coppice/internal/kinds/review"
	"github.com/coppice-dev/coppice/internal/kinds/serviceaccount"
	"github.com/coppice-dev/coppice/internal/native"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/provider"
	"github.com/coppice-dev/coppice/internal/serve"
	"github.com/coppice-dev/coppice/internal/sharing"
	"github.com/coppice-dev/coppice/internal/work"
	"github.com/coppice-dev/coppice/internal/workspace"
)

const shardName = "root"

// parts are what start has prepared.
type parts struct {
	*credentials
	admins   authenticator.Token
	stopping <-chan struct{}
	// encryption is nil if nothing is encrypted.
	encryption func(object.Resource) value.Transformer
}

// assemble installs every kind, sets up the root, starts the background work, and returns the handler.
func (s *Server) assemble(ctx context.Context, o *Options, p parts) (http.Handler, error) {
	objects := &object.Store{DB: s.db, Transformer: p.encryption}
	jobs := work.NewQueue(s.db)
	clusters := cluster.NewDirectory(objects)
	roles := policy.New(objects)
	apis := catalog.New(clusters, jobs)
	access := authz.New(p.authorization, clusters, apis, roles)
	authorizer := serve.WithViews(access)
	compiler, err := custom.NewCompiler(objects, authorizer, webhookClients(o))
	if err != nil {
		return nil, err
	}
	env := &kinds.Env{
		Objects: objects, Jobs: jobs, Clusters: clusters, Catalog: apis, Admission: admit.NewChain(clusters),
		Native: native.NewRegistry(authorizer), Compiler: compiler, Authorizer: authorizer,
		Granted: serve.OfRealCaller(access.Granted), WithinCap: access.WithinCap,
	}

	coreKinds, err := core.Install(env, p.certificate.rootCA)
	if err != nil {
		return nil, err
	}
	rbacKinds, err := rbac.Install(env, roles)
	if err != nil {
		return nil, err
	}
	accounts, err := serviceaccount.Install(ctx, env, coreKinds, p.accounts, p.certificate.rootCA)
	if err != nil {
		return nil, err
	}
	authenticators := p.sources.Authenticators(p.admins, accounts, p.authorization.IsOpen)
	if err := review.Install(env, access, authenticators.Bearers); err != nil {
		return nil, err
	}
	if err := installKinds(o, env, coreKinds); err != nil {
		return nil, err
	}
	if err := installAdmission(o, env, coreKinds); err != nil {
		return nil, err
	}
	shared, err := sharing.Install(env, coreKinds)
	if err != nil {
		return nil, err
	}
	tree, err := workspace.Install(ctx, env, coreKinds, shared, workspace.Options{
		ShardName:  shardName,
		GrantAdmin: rbacKinds.GrantAdmin,
		Shard:      corev1alpha1.ShardSpec{BaseURL: o.BaseURL, ExternalURL: o.ExternalURL, VirtualWorkspaceURL: o.VirtualWorkspaceURL},
	})
	if err != nil {
		return nil, err
	}
	if err := endpoints.Install(env, shared, tree); err != nil {
		return nil, err
	}
	if err := tree.FurnishRoot(ctx); err != nil {
		return nil, fmt.Errorf("cannot set up the root workspace: %w", err)
	}
	if err := rbacKinds.Bootstrap(ctx, o.HomeCreatorGroups); err != nil {
		return nil, err
	}
	s.background(ctx, jobs.Run)

	config := serve.Config{
		DB: s.db, Clusters: clusters, Catalog: env.Catalog, Compiler: compiler, Admission: env.Admission,
		ByIdentity: shared.ByIdentity, Services: tree.Services(),
		Authenticator: authenticators.Requests, Authorizer: stockauthorizer.AuthorizerFunc(access.Explain),
		Profiling: o.Profiling, Stopping: p.stopping,
	}
	config.Services[provider.ServiceName] = provider.Service(env, shared, access)
	if o.HomeWorkspaces {
		config.Homes = tree.Home
	}
	if err := s.startAudit(o.Audit, &config); err != nil {
		return nil, err
	}
	return serve.New(config), nil
}
