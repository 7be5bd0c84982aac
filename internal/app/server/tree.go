package server

import (
	"context"
	"fmt"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/retry"
	"github.com/coppice-dev/coppice/internal/kinds/shards"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy"
	"github.com/coppice-dev/coppice/internal/kinds/topology"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// plantTree installs the kinds of the tree, and sets up the root workspace or copies what is needed of it.
func (s *Server) plantTree(ctx context.Context, o *Options, a *assembly) (*tenancy.Tree, error) {
	options := tenancy.Options{
		GrantAdmin: a.rbac.GrantAdmin,
		Shard:      core.ShardSpec{BaseURL: o.BaseURL, ExternalURL: o.ExternalURL, VirtualWorkspaceURL: o.VirtualWorkspaceURL},
	}
	var (
		peers         = a.env.Peers
		registerLater func(context.Context)
	)
	admins, err := a.admins.published(o)
	if err != nil {
		return nil, err
	}
	if !peers.IsRoot() {
		nameplate, later, err := membership.Join(ctx, peers, s.db, a.memberFiles.given(), a.nameplate, options.Shard, o.JoinTimeout)
		if err != nil {
			return nil, err
		}
		options.RootIdentities, registerLater = nameplate.Identities, later
		if err := membership.ShareAdmins(ctx, s.db, admins, o.embedsEtcd()); err != nil {
			return nil, err
		}
	}
	tree, err := tenancy.Install(ctx, a.env, a.core, a.sharing, options)
	if err != nil {
		return nil, err
	}
	if err := topology.Install(a.env, a.sharing, tree); err != nil {
		return nil, err
	}

	shards.ServeHealth(peers, func() shards.Health { return shards.Health{Settings: a.settings.compared(), Expiries: a.expiries()} })
	switch {
	case peers.IsRoot():
		membership.ServeSettings(peers, a.settings.all)
		registrar := shards.NewRegistrar(a.env, a.core, tree)
		a.duties = append(a.duties, func(ctx context.Context, term kv.Term) {
			registrar.Monitor(ctx, term, func() shards.Health { return shards.Health{Settings: a.settings.all(), Expiries: a.expiries()} })
		})
		if err = tree.BootstrapRoot(ctx); err == nil {
			err = registrar.Publish(ctx, admins, o.embedsEtcd())
		}
	case registerLater == nil:
		err = tree.KeepRoot(a.objects.DB.Read(ctx).WithConsistency(kv.Fresh))
	default:
		s.background(ctx, registerLater)
		err = tree.KeepRoot(a.objects.DB.Read(ctx).WithConsistency(kv.CopiesOnly))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot set up the root workspace: %w", err)
	}
	if err := a.keepAdminRoles(ctx, registerLater == nil); err != nil {
		return nil, fmt.Errorf("cannot copy the roles in system:admin from the root shard: %w", err)
	}
	if err := a.rbac.Bootstrap(ctx, o.HomeCreatorGroups); err != nil {
		return nil, err
	}
	if err := tree.AssignTenants(ctx); err != nil {
		return nil, err
	}
	return tree, tree.AnnounceStart(ctx)
}

// keepAdminRoles lets a shard that has joined before start without them, as it must beside a root shard of an earlier release.
func (a *assembly) keepAdminRoles(ctx context.Context, rootIsUp bool) error {
	if rootIsUp {
		err := a.rbac.KeepAdminRoles(a.objects.DB.Read(ctx).WithConsistency(kv.Fresh))
		if err == nil || a.nameplate == nil {
			return err
		}
	}
	a.later = append(a.later, func(ctx context.Context) {
		const complaint = "Cannot copy the roles in system:admin from the root shard yet"
		retry.Until(ctx, replication.RetryEvery, complaint, func(ctx context.Context) error {
			return a.rbac.KeepAdminRoles(a.objects.DB.Read(ctx))
		})
	})
	return nil
}
