package server

import (
	"context"
	"fmt"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/endpoints"
	"github.com/coppice-dev/coppice/internal/foreign"
	"github.com/coppice-dev/coppice/internal/shard"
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
		nameplate, later, err := shard.Join(ctx, copies, s.db, a.membership.given(), a.nameplate, options.Shard)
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

	switch {
	case copies.IsRoot():
		registrar := shard.NewRegistrar(a.env, a.core, tree)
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
	if err := a.rbac.Bootstrap(ctx, o.HomeCreatorGroups); err != nil {
		return nil, err
	}
	if err := tree.AssignTenants(ctx); err != nil {
		return nil, err
	}
	return tree, tree.VerifyLinks(ctx)
}
