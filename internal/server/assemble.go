package server

import (
	"context"
	"net/http"

	"k8s.io/apiserver/pkg/authentication/token/union"
	stockauthorizer "k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/admit"
	"github.com/coppice-dev/coppice/internal/auth/authn"
	"github.com/coppice-dev/coppice/internal/auth/authz"
	"github.com/coppice-dev/coppice/internal/auth/policy"
	"github.com/coppice-dev/coppice/internal/catalog"
	"github.com/coppice-dev/coppice/internal/cluster"
	"github.com/coppice-dev/coppice/internal/custom"
	"github.com/coppice-dev/coppice/internal/encryption"
	"github.com/coppice-dev/coppice/internal/foreign"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/core"
	"github.com/coppice-dev/coppice/internal/kinds/rbac"
	"github.com/coppice-dev/coppice/internal/kinds/review"
	"github.com/coppice-dev/coppice/internal/kinds/serviceaccount"
	"github.com/coppice-dev/coppice/internal/migration"
	"github.com/coppice-dev/coppice/internal/native"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/peer"
	"github.com/coppice-dev/coppice/internal/provider"
	"github.com/coppice-dev/coppice/internal/serve"
	"github.com/coppice-dev/coppice/internal/shard"
	"github.com/coppice-dev/coppice/internal/sharing"
	"github.com/coppice-dev/coppice/internal/work"
)

// parts are what start has prepared.
type parts struct {
	*credentials
	keys     *encryption.Keys
	objects  *object.Store
	jobs     *work.Queue
	admins   admins
	settings *settings
	// nameplate is nil unless the shard has joined another before.
	nameplate *shard.Nameplate
	stopping  <-chan struct{}
}

// assembly is the kinds and the machinery, on which the tree is then planted.
type assembly struct {
	parts
	env     *kinds.Env
	access  *shard.Access
	router  *shard.Router
	core    *core.Kinds
	rbac    *rbac.Kinds
	sharing *sharing.Sharing

	authenticators authn.Authenticators
	// later runs in the background, once all is assembled.
	later []func(context.Context)
}

// assemble installs every kind, sets up the root or joins it, starts the background work, and returns the handler.
func (s *Server) assemble(ctx context.Context, o *Options, p parts) (http.Handler, error) {
	a := &assembly{parts: p}
	roles := policy.New(p.objects)
	if err := s.buildMachinery(ctx, o, a, roles); err != nil {
		return nil, err
	}
	if err := a.installKinds(ctx, o, roles); err != nil {
		return nil, err
	}
	tree, err := s.plantTree(ctx, o, a)
	if err != nil {
		return nil, err
	}
	env := a.env
	if err := env.Migrations.StartSurvey(ctx); err != nil {
		return nil, err
	}
	config := serve.Config{
		DB: s.db, Jobs: env.Jobs, Clusters: env.Clusters, Catalog: env.Catalog, Compiler: env.Compiler, Admission: env.Admission,
		ByIdentity: a.sharing.ByIdentity, Services: tree.Services(), Peers: env.Copies.Peers, Router: a.router,
		Authenticator: a.authenticators.Requests, Authorizer: stockauthorizer.AuthorizerFunc(a.access.Explain),
		Reloads: a.files.Reloads, AuthorizerCallsOut: a.authorization.HasWebhook(),
		Keyring: p.keys.Ring.Text(), KeysHealthy: p.keys.Healthy, Profiling: o.Profiling, Stopping: p.stopping,
		Expiries: a.expiries, Draining: s.draining,
	}
	config.Services[provider.ServiceName] = provider.Service(env, a.sharing, a.access)
	if err := installLimits(o, env, a.sharing, &config); err != nil {
		return nil, err
	}
	if o.HomeWorkspaces {
		config.Homes = tree.Home
	}
	if err := s.startAudit(o, &config); err != nil {
		return nil, err
	}
	handler := serve.New(config)
	// Last, since nothing above may change once a second goroutine reads it.
	s.background(ctx, env.Jobs.Run)
	s.background(ctx, env.Copies.Follow)
	for _, run := range a.later {
		s.background(ctx, run)
	}
	return handler, nil
}

func (s *Server) buildMachinery(ctx context.Context, o *Options, a *assembly, roles *policy.Policy) error {
	peers, jobs := s.newPeers(a.membership), a.jobs
	copies := foreign.New(peers, a.objects, jobs, a.stopping)
	stopTracking, err := copies.TrackRoster(ctx)
	if stopTracking != nil {
		s.onClose(func() error {
			stopTracking()
			return nil
		})
	}
	if err != nil {
		return err
	}
	clusters := cluster.NewDirectory(a.objects, copies)
	jobs.PayerOf = clusters.PayerOf
	apis := catalog.New(clusters, jobs)
	a.router = shard.NewRouter(peers, a.stopping).Attach(clusters)
	a.access = shard.NewAccess(authz.New(a.authorization, clusters, apis, roles), peers)
	authorizer := serve.WithViews(a.access)
	compiler, err := custom.NewCompiler(a.objects, authorizer, webhookClients(o))
	a.env = &kinds.Env{
		Objects: a.objects, Jobs: jobs, Copies: copies, Clusters: clusters, Catalog: apis, Admission: admit.NewChain(clusters),
		Native: native.NewRegistry(authorizer), Compiler: compiler, Authorizer: authorizer, Migrations: migration.New(a.objects, apis, jobs),
		Granted: serve.OfRealCaller(a.access.Granted), WithinCap: a.access.WithinCap,
	}
	if err == nil {
		a.env.Native.ServerKeys, compiler.ServerKeys = a.env.Admission.ServerOwns, a.env.Admission.ServerOwns
	}
	return err
}

func (s *Server) newPeers(m *membership) *peer.Peers {
	peers := peer.New(m.identity)
	s.onClose(func() error {
		peers.Close()
		return nil
	})
	return peers
}

// installKinds serves all kinds but those of the tree.
func (a *assembly) installKinds(ctx context.Context, o *Options, roles *policy.Policy) (err error) {
	env := a.env
	if a.core, err = core.Install(env, a.certificate.rootCA); err != nil {
		return err
	}
	if a.rbac, err = rbac.Install(env, roles); err != nil {
		return err
	}
	a.rbac.ShareAdminRoles(a.core)
	accounts, err := serviceaccount.Install(ctx, env, a.core, a.accounts, a.certificate.rootCA)
	if err != nil {
		return err
	}
	others := shard.Tokens{Peers: env.Copies.Peers, Audiences: a.accounts.Audiences}
	admins := union.New(a.admins.tokens(), others.Admins(adminGroups))
	if !others.Peers.IsRoot() {
		admins = union.New(admins, shard.OwnAdmins(env.Objects.DB, adminGroups))
	}
	shard.ServeTokens(others.Peers, a.sources.Tokens(authn.ServerTokens{Admins: admins, Accounts: accounts}))
	a.authenticators = a.sources.Authenticators(authn.ServerTokens{Admins: admins, Accounts: others.Accounts(accounts), Last: others.Root()}, a.authorization.IsOpen)
	if err := review.Install(env, a.access.Authorizer, a.authenticators.Bearers); err != nil {
		return err
	}
	if err := installPlainKinds(o, env, a.core); err != nil {
		return err
	}
	if err := installAdmission(o, env, a.core); err != nil {
		return err
	}
	if a.sharing, err = sharing.Install(env, a.core); err != nil {
		return err
	}
	roles.Supply = a.sharing.RolesIn
	return nil
}
