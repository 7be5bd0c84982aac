package shardregistry

import (
	"context"
	"maps"
	"strings"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	corekinds "github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Deps are what the package is given.
type Deps struct {
	Objects  *object.Store
	Peers    *rpc.Peers
	Clusters *directory.Directory
}

// Registrar keeps the member list, on the root shard.
type Registrar struct {
	deps   Deps
	core   *corekinds.Kinds
	shards *scheduling.Shards
	// identities are those of the root's exports, by name.
	identities map[string]string
}

// NewRegistrar has the member list follow the Shards and the revocations, and lets shards register.
func NewRegistrar(deps Deps, coreKinds *corekinds.Kinds, shards *scheduling.Shards, identities map[string]string) *Registrar {
	g := &Registrar{deps, coreKinds, shards, identities}
	membership.RegisterMethod.Serve(deps.Peers,
		func(ctx context.Context, from joinfile.ID, r membership.Registration) (struct{}, error) {
			_, err := deps.Objects.DB.Update(ctx, func(tx *kv.Tx) error { return g.register(tx, from.Name, r) })
			return struct{}{}, err
		})
	return g
}

// Publish puts in the member list what is known when the root shard starts. With alone set, it forgets the tokens of other replicas.
func (g *Registrar) Publish(ctx context.Context, admins rpc.AdminTokens, alone bool) error {
	_, err := g.deps.Objects.DB.Update(ctx, func(tx *kv.Tx) error {
		return replication.EditMemberList(tx, func(members *rpc.MemberList) error {
			members.Identities, members.Admins = g.identities, membership.WithReplica(members.Admins, admins, alone)
			return nil
		})
	})
	return err
}

func (g *Registrar) register(tx *kv.Tx, name string, r membership.Registration) error {
	if name == joinfile.Root.Name {
		return rpc.Refusal("the root shard needs no registration")
	}
	if r.Identities != nil && !maps.Equal(r.Identities, g.identities) {
		return rpc.Refusal("the shard's data belongs to another root workspace than this one, " +
			"which has been set up anew: restore the root's, or empty the shard's")
	}
	err := replication.EditMemberList(tx, func(members *rpc.MemberList) error {
		if _, known := members.Shards[name]; !known {
			if err := g.requireFreeHint(tx, members, name); err != nil {
				return err
			}
		}
		// An empty store would tell the other shards that all its workspaces and exports are gone.
		if former := members.Stores[name]; former != "" && former != r.Store && !members.Removed(name) {
			return rpc.Refusal("the shard %q has joined before with other data: start it on that directory or etcd, "+
				"or on a backup of it. If the data is lost for good, delete the Shard first", name)
		}
		members.Shards[name], members.Stores[name] = r.Spec.BaseURL, r.Store
		return nil
	})
	if err != nil {
		return err
	}
	return g.shards.Register(tx, name, r.Spec, r.Labels)
}

// requireFreeHint keeps an id from meaning two shards. Members of system:masters can give the root's workspaces any id.
func (g *Registrar) requireFreeHint(tx *kv.Tx, members *rpc.MemberList, name string) error {
	all, rival := g.deps.Clusters.Store.Resource.All(), members.Rival(name)
	start := all.Key(logicalcluster.HintOf(name))
	options := kv.PageOptions{From: start, Limit: 1}
	for rival == "" {
		page, err := tx.Page(all, options)
		if err != nil || len(page.Entries) == 0 || !strings.HasPrefix(string(page.Entries[0].Key), string(start)) {
			return err
		}
		if object.RefOf(page.Entries[0].Key).Cluster.IsGenerated() {
			rival = joinfile.Root.Name
		}
		options.From = page.Entries[0].Key + "\x00"
	}
	return rpc.Refusal("the ids of a shard named %q could not be told from those of the shard %q: invite it under another name",
		name, rival)
}

// Observe has the member list follow the Shards, and the ConfigMap of revocations.
func (g *Registrar) Observe(tx *kv.Tx, change object.Change) error {
	switch shards := g.shards.Store; {
	case change.Resource == shards.Resource && change.Name != joinfile.Root.Name:
		shard, err := shards.Open(change.New)
		if err != nil {
			return err
		}
		return replication.EditMemberList(tx, func(members *rpc.MemberList) error {
			// A Shard that someone has merely written has no server, and is never dialled.
			if _, joined := members.Shards[change.Name]; joined && shard == nil {
				members.Shards[change.Name] = ""
			} else if joined {
				members.Shards[change.Name] = shard.Spec.BaseURL
			}
			return nil
		})
	case change.Ref == g.core.ConfigMaps.Resource.Ref(logicalcluster.Root, joinfile.RevocationsNamespace, joinfile.RevocationsName):
		list, err := g.core.ConfigMaps.Open(change.New)
		if err != nil {
			return err
		}
		return replication.EditMemberList(tx, func(members *rpc.MemberList) error {
			members.Revoked = nil
			if list != nil {
				members.Revoked = list.Data
			}
			return nil
		})
	}
	return nil
}
