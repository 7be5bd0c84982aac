package server

import (
	"context"
	"fmt"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/endpoints"
	"github.com/coppice-dev/coppice/internal/foreign"
	"github.com/coppice-dev/coppice/internal/shard"
	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/workspace"
)

// plantTree installs the kinds of the tree, and sets up the root workspace or copies what is needed of it.
func (s *Server) plantTree(ctx context.Context, o *Options, a *assembly) (*workspace.Tree, error) {
	options := workspace.Options{
		GrantAdmin: a.rbac.GrantAdmin,
		Shard:      core.ShardSpec{BaseURL: o.BaseURL, ExternalURL: o.ExternalURL, VirtualWorkspaceURL: o.VirtualWorkspaceURL},
	}
	var (
		copies        = a.env.Copies
		registerLater func(context.Context)
	)
	admins, err := a.admins.published(o)
	if err != nil {
		return nil, err
	}
	if !copies.IsRoot() {
		nameplate, later, err := shard.Join(ctx, copies, s.db, a.membership.given(), a.nameplate, options.Shard, o.JoinTimeout)
		if err != nil {
			return nil, err
		}
		options.RootIdentities, registerLater = nameplate.Identities, later
		if err := shard.ShareAdmins(ctx, s.db, admins, o.embedsEtcd()); err != nil {
			return nil, err
		}
	}
	tree, err := workspace.Install(ctx, a.env, a.core, a.sharing, options)
	if err != nil {
		return nil, err
	}
	if err := endpoints.Install(a.env, a.sharing, tree); err != nil {
		return nil, err
	}

	shard.ServeHealth(copies.Peers, func() shard.Health { return shard.Health{Settings: a.settings.compared(), Expiries: a.expiries()} })
	switch {
	case copies.IsRoot():
		shard.ServeSettings(copies.Peers, a.settings.all)
		registrar := shard.NewRegistrar(a.env, a.core, tree)
		a.jobs.WhileLeading(func(ctx context.Context, term store.Term) {
			registrar.Monitor(ctx, term, func() shard.Health { return shard.Health{Settings: a.settings.all(), Expiries: a.expiries()} })
		})
		if err = tree.FurnishRoot(ctx); err == nil {
			err = registrar.Publish(ctx, admins, o.embedsEtcd())
		}
	case registerLater == nil:
		err = tree.KeepRoot(ctx)
	default:
		s.background(ctx, registerLater)
		err = tree.KeepRoot(foreign.CopiesOnly(ctx))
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
	return tree, tree.GreetShards(ctx)
}

// keepAdminRoles lets a shard that has joined before start without them, as it must beside a root shard of an earlier release.
func (a *assembly) keepAdminRoles(ctx context.Context, rootIsUp bool) error {
	if rootIsUp {
		err := a.rbac.KeepAdminRoles(foreign.Fresh(ctx))
		if err == nil || a.nameplate == nil {
			return err
		}
	}
	a.later = append(a.later, func(ctx context.Context) {
		foreign.Until(ctx, "Cannot copy the roles in system:admin from the root shard yet", a.rbac.KeepAdminRoles)
	})
	return nil
}
