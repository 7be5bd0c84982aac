package server

import (
	"context"
	"fmt"

	corev1alpha1 "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/retry"
	"github.com/coppice-dev/coppice/internal/kinds/shardregistry"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

func (o *Options) shardSpec() corev1alpha1.ShardSpec {
	return corev1alpha1.ShardSpec{BaseURL: o.BaseURL, ExternalURL: o.ExternalURL, VirtualWorkspaceURL: o.VirtualWorkspaceURL}
}

// rootIdentities returns those of the root's exports. The root shard makes them, and any other learns them as it joins.
func (a *assembly) rootIdentities(ctx context.Context, o *Options) (map[string]string, error) {
	if a.peers.IsRoot() {
		return a.bindings.RootIdentities(ctx, a.core)
	}
	identity, later, err := membership.Join(ctx, a.peers, a.objects.DB,
		a.memberFiles.given(), a.shardIdentity, o.shardSpec(), o.ShardLabels, o.JoinTimeout)
	if err != nil {
		return nil, err
	}
	a.registerLater = later
	return identity.Identities, nil
}

// bootstrap makes the first writes. It sets up the root workspace, or replicates what this shard needs of it.
func (a *assembly) bootstrap(ctx context.Context, o *Options) error {
	admins, err := a.admins.published(o)
	if err != nil {
		return err
	}
	shardregistry.ServeHealth(a.peers, a.shards, func() shardregistry.Health {
		return shardregistry.Health{Settings: a.settings.compared(), Expiries: a.expiries()}
	})
	if a.peers.IsRoot() {
		err = a.bootstrapRoot(ctx, admins, o.embedsEtcd())
	} else {
		err = a.followRoot(ctx, admins, o.embedsEtcd())
	}
	if err != nil {
		return fmt.Errorf("cannot set up the root workspace: %w", err)
	}
	if err := a.keepAdminRoles(ctx, a.registerLater == nil); err != nil {
		return fmt.Errorf("cannot copy the roles in system:admin from the root shard: %w", err)
	}
	if err := a.roles.Bootstrap(ctx, o.HomeCreatorGroups); err != nil {
		return err
	}
	if err := a.tenants.AssignTenants(ctx); err != nil {
		return err
	}
	if err := a.accessAPI.StartBackfill(ctx); err != nil {
		return err
	}
	if err := a.links.AnnounceStart(ctx); err != nil {
		return err
	}
	return a.migrations.StartSurvey(ctx)
}

// bootstrapRoot forgets the admins of other replicas if alone is set, and so does followRoot.
func (a *assembly) bootstrapRoot(ctx context.Context, admins rpc.AdminTokens, alone bool) error {
	membership.ServeSettings(a.peers, a.settings.all)
	a.duties = append(a.duties, func(ctx context.Context, term kv.Term) {
		a.registrar.Monitor(ctx, term, func() shardregistry.Health {
			return shardregistry.Health{Settings: a.settings.all(), Expiries: a.expiries()}
		})
	})
	if err := a.root.Bootstrap(ctx); err != nil {
		return err
	}
	return a.registrar.Publish(ctx, admins, alone)
}

func (a *assembly) followRoot(ctx context.Context, admins rpc.AdminTokens, alone bool) error {
	if err := membership.ShareAdmins(ctx, a.objects.DB, admins, alone); err != nil {
		return err
	}
	relocations := a.placement.Follower()
	relocations.CatchUp(ctx)
	a.later = append(a.later, relocations.Run)
	if a.registerLater == nil {
		return a.root.Replicate(a.objects.DB.Read(ctx).WithConsistency(kv.Fresh))
	}
	a.later = append(a.later, a.registerLater)
	return a.root.Replicate(a.objects.DB.Read(ctx).WithConsistency(kv.CopiesOnly))
}

// keepAdminRoles lets a shard that has joined before start without them, as it must beside a root shard of an earlier release.
func (a *assembly) keepAdminRoles(ctx context.Context, rootIsUp bool) error {
	if rootIsUp {
		err := a.roles.KeepAdminRoles(a.objects.DB.Read(ctx).WithConsistency(kv.Fresh))
		if err == nil || a.shardIdentity == nil {
			return err
		}
	}
	a.later = append(a.later, func(ctx context.Context) {
		const complaint = "Cannot copy the roles in system:admin from the root shard yet"
		retry.Until(ctx, replication.RetryEvery, complaint, func(ctx context.Context) error {
			return a.roles.KeepAdminRoles(a.objects.DB.Read(ctx))
		})
	})
	return nil
}
