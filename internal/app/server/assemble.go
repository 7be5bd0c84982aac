package server

import (
	"context"
	"net/http"

	"k8s.io/apiserver/pkg/authentication/token/union"
	stockauthorizer "k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/virtual"
	"github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/kinds/kube/review"
	"github.com/coppice-dev/coppice/internal/kinds/kube/roles"
	"github.com/coppice-dev/coppice/internal/kinds/kube/serviceaccount"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/policy/authn"
	"github.com/coppice-dev/coppice/internal/policy/authz"
	"github.com/coppice-dev/coppice/internal/policy/rbac"
	"github.com/coppice-dev/coppice/internal/policy/remote"
	"github.com/coppice-dev/coppice/internal/resources/builtin"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/resources/migration"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/router"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/encryption"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// parts are what start has prepared.
type parts struct {
	*credentials
	keys *encryption.Keys
	// local knows of no other shard. It is only for what comes before replication: the keys and the authorities.
	local    *object.Store
	jobs     *jobs.Queue
	admins   admins
	settings *settings
	// nameplate is nil unless the shard has joined another before.
	nameplate *membership.ShardIdentity
	stopping  <-chan struct{}
}

// assembly is the kinds and the machinery, on which the tree is then planted.
type assembly struct {
	parts
	// objects reads other shards too.
	objects *object.Store
	roles   *rbac.Policy
	env     *kinds.Env
	access  *remote.Access
	router  *router.Router
	core    *core.Kinds
	rbac    *roles.Kinds
	sharing *apiexport.Sharing

	authenticators authn.Authenticators
	// later runs in the background, once all is assembled.
	later  []func(context.Context)
	duties []jobs.Duty
}

// assemble installs every kind, sets up the root or joins it, starts the background work, and returns the handler.
func (s *Server) assemble(ctx context.Context, o *Options, p parts) (http.Handler, error) {
	a := &assembly{parts: p}
	if err := s.buildMachinery(ctx, o, a); err != nil {
		return nil, err
	}
	if err := a.installKinds(ctx, o, a.roles); err != nil {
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
	config := apiserver.Config{
		DB: a.objects.DB, Jobs: env.Jobs, Clusters: env.Clusters, Catalog: env.Catalog, Compiler: env.Compiler, Admission: env.Admission,
		ByIdentity: a.sharing.ByIdentity, Services: tree.Services(), Peers: env.Peers, Placement: env.Placement, Router: a.router,
		Authenticator: a.authenticators.Requests, Authorizer: stockauthorizer.AuthorizerFunc(a.access.Explain),
		Reloads: a.files.Reloads, AuthorizerCallsOut: a.authorization.HasWebhook(),
		Keyring: p.keys.Ring.Text(), KeysHealthy: p.keys.Healthy, Profiling: o.Profiling, Stopping: p.stopping,
		Expiries: a.expiries, Draining: s.draining,
	}
	config.Services[virtual.ServiceName] = virtual.Service(env, a.sharing, a.access)
	if err := installLimits(o, env, a.sharing, &config); err != nil {
		return nil, err
	}
	if o.HomeWorkspaces {
		config.Homes = tree.Home
	}
	if err := s.startAudit(o, &config); err != nil {
		return nil, err
	}
	handler := apiserver.New(config)
	// Last, since nothing above may change once a second goroutine reads it.
	s.background(ctx, func(ctx context.Context) { env.Jobs.Run(ctx, a.objects.DB, env.Clusters.PayerOf, a.duties...) })
	s.background(ctx, env.Copies.Follow)
	for _, run := range a.later {
		s.background(ctx, run)
	}
	return handler, nil
}

func (s *Server) buildMachinery(ctx context.Context, o *Options, a *assembly) error {
	// The member list arrives as a replicated copy, which is itself fetched through the peers.
	var copies *replication.Replicator
	peers := s.closeWithServer(rpc.New(a.memberFiles.identity, func(ctx context.Context) error { return copies.RefreshMemberList(ctx) }))
	owners, jobs := placement.ByID(peers), a.jobs
	copies = replication.New(peers, owners, a.local, jobs, a.stopping)
	a.objects = &object.Store{DB: copies.DB(), Transformer: a.keys.Transformer}
	a.roles = rbac.New(a.objects)
	stopTracking, err := copies.TrackMemberList(ctx)
	if stopTracking != nil {
		s.onClose(func() error {
			stopTracking()
			return nil
		})
	}
	if err != nil {
		return err
	}
	clusters := directory.NewDirectory(a.objects, copies, peers, owners)
	apis := catalog.New(clusters, jobs)
	a.router = router.NewRouter(peers, clusters.Locator, a.stopping)
	a.access = remote.NewAccess(authz.New(a.authorization, clusters, apis, a.roles), peers, owners)
	authorizer := apiserver.WithVirtualWorkspaces(a.access)
	compiler, err := customresource.NewCompiler(a.objects, authorizer, webhookClients(o))
	a.env = &kinds.Env{
		Objects: a.objects, Jobs: jobs, Peers: peers, Placement: owners, Copies: copies,
		Clusters: clusters, Catalog: apis, Admission: admissionchain.NewChain(clusters),
		Native: builtin.NewRegistry(authorizer), Compiler: compiler, Authorizer: authorizer,
		Migrations: migration.New(a.objects, apis, jobs),
		Granted:    apiserver.OfRealCaller(a.access.Granted), WithinMaximalPolicy: a.access.WithinMaximalPolicy,
	}
	if err == nil {
		a.env.Native.ServerKeys, compiler.ServerKeys = a.env.Admission.ServerOwns, a.env.Admission.ServerOwns
	}
	return err
}

func (s *Server) closeWithServer(peers *rpc.Peers) *rpc.Peers {
	s.onClose(func() error {
		peers.Close()
		return nil
	})
	return peers
}

// installKinds serves all kinds but those of the tree.
func (a *assembly) installKinds(ctx context.Context, o *Options, evaluator *rbac.Policy) (err error) {
	env := a.env
	if a.core, err = core.Install(env, a.certificate.rootCA); err != nil {
		return err
	}
	if a.rbac, err = roles.Install(env, evaluator); err != nil {
		return err
	}
	a.rbac.ShareAdminRoles(a.core)
	accounts, err := serviceaccount.Install(ctx, env, a.core, a.accounts, a.certificate.rootCA)
	if err != nil {
		return err
	}
	others := remote.Tokens{Peers: env.Peers, Placement: env.Placement, Audiences: a.accounts.Audiences, HomeOf: serviceaccount.HomeOf}
	admins := union.New(a.admins.tokens(), others.Admins(adminGroups))
	if !others.Peers.IsRoot() {
		admins = union.New(admins, membership.OwnAdmins(env.Objects.DB, adminGroups))
	}
	remote.ServeTokens(others.Peers, a.sources.Tokens(authn.ServerTokens{Admins: admins, Accounts: accounts}))
	a.authenticators = a.sources.Authenticators(authn.ServerTokens{
		Admins: admins, Accounts: others.Accounts(accounts), Last: others.Root(),
	}, a.authorization.IsOpen)
	if err := review.Install(env, a.access.Authorizer, a.authenticators.Bearers); err != nil {
		return err
	}
	if err := installPlainKinds(o, env, a.core); err != nil {
		return err
	}
	if err := installAdmission(o, env, a.core); err != nil {
		return err
	}
	if a.sharing, err = apiexport.Install(env, a.core); err != nil {
		return err
	}
	evaluator.Supply = a.sharing.RolesIn
	return nil
}
