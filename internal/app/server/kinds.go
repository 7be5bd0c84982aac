package server

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/authentication/token/union"

	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/kinds/kube/admissionregistration"
	"github.com/coppice-dev/coppice/internal/kinds/kube/admissionregistration/dispatch"
	"github.com/coppice-dev/coppice/internal/kinds/kube/certificates"
	"github.com/coppice-dev/coppice/internal/kinds/kube/coordination"
	"github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/kinds/kube/crd"
	"github.com/coppice-dev/coppice/internal/kinds/kube/events"
	"github.com/coppice-dev/coppice/internal/kinds/kube/quota"
	"github.com/coppice-dev/coppice/internal/kinds/kube/review"
	"github.com/coppice-dev/coppice/internal/kinds/kube/roles"
	"github.com/coppice-dev/coppice/internal/kinds/kube/serviceaccount"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/accessapi"
	"github.com/coppice-dev/coppice/internal/policy/authn"
	"github.com/coppice-dev/coppice/internal/policy/remote"
	"github.com/coppice-dev/coppice/internal/resources/gc"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
)

// kindOptions are the flags of the built-in kinds.
type kindOptions struct {
	EventTTL, HeartbeatThreshold, DeletedRetention time.Duration
}

func (o *kindOptions) addFlags(flags *pflag.FlagSet) {
	flags.DurationVar(&o.EventTTL, "event-ttl", time.Hour, "time for which an event is kept after its last change")
	flags.DurationVar(&o.DeletedRetention, "deleted-workspace-retention", 24*time.Hour,
		"time for which coppice undelete can bring back a deleted workspace; 0 keeps nothing")
	flags.DurationVar(&o.HeartbeatThreshold, "sync-target-heartbeat-threshold", time.Minute,
		"time for which a SyncTarget's agent can be silent before the target takes no new namespaces")
}

func (o *kindOptions) validate() error {
	if o.EventTTL <= 0 {
		return errors.New("--event-ttl must be positive")
	}
	if o.DeletedRetention < 0 {
		return errors.New("--deleted-workspace-retention cannot be negative")
	}
	if o.HeartbeatThreshold < 3*time.Second {
		return errors.New("--sync-target-heartbeat-threshold must be at least 3s")
	}
	return nil
}

// served are the kinds that other kinds, the write pipeline or the handler refer to.
type served struct {
	core       *core.Kinds
	roles      *roles.Kinds
	accounts   *serviceaccount.Accounts
	issuer     *serviceaccount.Issuer
	configured *admissionregistration.Kinds
	webhooks   *dispatch.Plugin
	quotas     *quota.Quotas
	collector  *gc.Collector

	kcpKinds
	wholeWorkspaces

	authenticators authn.Authenticators
	accessAPI      *accessapi.API
	// registerLater is set on a shard that has started while the root shard is down.
	registerLater func(context.Context)
}

// installKubernetesKinds serves the kinds that a Kubernetes cluster has too.
func (a *assembly) installKubernetesKinds(ctx context.Context, o *Options) (err error) {
	registry, objects, queue := a.registry, a.objects, a.jobs
	a.core, err = core.Install(core.Deps{Registry: registry, Objects: objects, Jobs: queue, Clusters: a.clusters, Catalog: a.catalog},
		a.certificate.rootCA)
	if err != nil {
		return err
	}
	a.collector = gc.NewCollector(a.clusters, a.catalog, queue, a.core.Immortal)
	a.roles, err = roles.Install(roles.Deps{
		Registry: registry, Objects: objects, Jobs: queue, Peers: a.peers, Placement: a.placement,
		Copies: a.replicator, Authorizer: a.authorizer, Namespaces: a.core.Namespaces,
	}, a.rbac)
	if err != nil {
		return err
	}
	a.accounts, err = serviceaccount.Install(ctx, serviceaccount.Deps{
		Registry: registry, Objects: objects, Jobs: queue, Authorizer: a.authorizer,
	}, a.core, a.accountConfig, a.certificate.rootCA)
	if err != nil {
		return err
	}
	if a.issuer, err = a.accounts.NewIssuer(a.peers, o.BaseURL, apiserver.IssuerKeysPath); err != nil {
		return err
	}
	a.buildAuthenticators()
	a.configured, err = admissionregistration.Install(admissionregistration.Deps{
		Registry: registry, Objects: objects, Jobs: queue, Catalog: a.catalog, Authorizer: a.authorizer,
	})
	if err != nil {
		return err
	}
	a.webhooks = dispatch.New(dispatch.Deps{
		Objects: objects, Placement: a.placement, Clusters: a.clusters, Catalog: a.catalog, Authorizer: a.authorizer,
	}, a.configured, a.core.Namespaces, webhookClients(o))
	a.quotas, err = quota.Install(quota.Deps{Registry: registry, Objects: objects, Jobs: queue, Clusters: a.clusters, Catalog: a.catalog})
	return errors.Join(err,
		crd.Install(crd.Deps{
			Registry: registry, Objects: objects, Jobs: queue, Clusters: a.clusters, Catalog: a.catalog, Migrations: a.migrations,
		}, a.crds),
		review.Install(review.Deps{Registry: registry}, a.access.Authorizer, a.authenticators.Bearers),
		events.Install(events.Deps{Registry: registry, Objects: objects, Jobs: queue}, o.Kinds.EventTTL),
		coordination.Install(coordination.Deps{Registry: registry, Objects: objects}),
		certificates.Install(certificates.Deps{Registry: registry, Objects: objects, Authorizer: a.authorizer}),
	)
}

// buildAuthenticators joins the sources that flags name with the tokens that this server, or another member, has issued.
func (a *assembly) buildAuthenticators() {
	others := remote.Tokens{Peers: a.peers, Placement: a.placement, Audiences: a.accountConfig.Audiences, HomeOf: serviceaccount.HomeOf}
	admins := union.New(a.admins.tokens(), others.Admins(adminGroups))
	if !others.Peers.IsRoot() {
		admins = union.New(admins, membership.OwnAdmins(a.objects.DB, adminGroups))
	}
	remote.ServeTokens(others.Peers, a.sources.Tokens(authn.ServerTokens{Admins: admins, Accounts: others.OwnAccounts(a.accounts)}))
	tokens := authn.ServerTokens{Admins: admins, Accounts: others.Accounts(a.accounts), Last: others.Root(),
		OfWorkspace: a.workspaceTokens()}
	a.authenticators = a.sources.Authenticators(tokens, a.needsNoCredentials)
}
