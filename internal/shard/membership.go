package shard

import (
	"context"
	"maps"
	"strings"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/foreign"
	"github.com/coppice-dev/coppice/internal/kinds"
	corekinds "github.com/coppice-dev/coppice/internal/kinds/core"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/member"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/peer"
	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/workspace"
)

// registration is what a shard tells the root at each start.
type registration struct {
	Spec core.ShardSpec `json:"spec"`
	// Store is the random id of the shard's data.
	Store string `json:"store"`
	// Identities are those of the root's exports when the shard first joined. They are empty that first time.
	Identities map[string]string `json:"identities,omitempty"`
}

var registerMethod = peer.Method[registration, struct{}]{Name: "register"}

// Registrar keeps the roster, on the root shard.
type Registrar struct {
	env  *kinds.Env
	core *corekinds.Kinds
	tree *workspace.Tree
}

// NewRegistrar has the roster follow the Shards and the revocations, and lets shards register.
func NewRegistrar(env *kinds.Env, coreKinds *corekinds.Kinds, tree *workspace.Tree) *Registrar {
	g := &Registrar{env, coreKinds, tree}
	env.Objects.AddObserver(g.observe)
	registerMethod.Serve(env.Copies.Peers, func(ctx context.Context, from member.ID, r registration) (struct{}, error) {
		_, err := env.Objects.DB.Update(ctx, func(tx *store.Tx) error { return g.register(tx, from.Name, r) })
		return struct{}{}, err
	})
	return g
}

// Publish puts in the roster what is known when the root shard starts. With alone set, it forgets the tokens of other replicas.
func (g *Registrar) Publish(ctx context.Context, admins peer.AdminTokens, alone bool) error {
	_, err := g.env.Objects.DB.Update(ctx, func(tx *store.Tx) error {
		return foreign.EditRoster(tx, func(roster *peer.Roster) error {
			roster.Identities, roster.Admins = g.tree.RootIdentities(), withReplica(roster.Admins, admins, alone)
			return nil
		})
	})
	return err
}

func (g *Registrar) register(tx *store.Tx, name string, r registration) error {
	if name == member.Root.Name {
		return peer.Refusal("the root shard needs no registration")
	}
	if r.Identities != nil && !maps.Equal(r.Identities, g.tree.RootIdentities()) {
		return peer.Refusal("the shard's data belongs to another root workspace than this one, which has been set up anew: restore the root's, or empty the shard's")
	}
	err := foreign.EditRoster(tx, func(roster *peer.Roster) error {
		if _, known := roster.Shards[name]; !known {
			if err := g.requireFreeHint(tx, roster, name); err != nil {
				return err
			}
		}
		// An empty store would tell the other shards that all its workspaces and exports are gone.
		if former := roster.Stores[name]; former != "" && former != r.Store && !roster.Removed(name) {
			return peer.Refusal("the shard %q has joined before with other data: start it on that directory or etcd, or on a backup of it. If the data is lost for good, delete the Shard first", name)
		}
		roster.Shards[name], roster.Stores[name] = r.Spec.BaseURL, r.Store
		return nil
	})
	if err != nil {
		return err
	}
	return g.tree.RegisterShard(tx, name, r.Spec)
}

// requireFreeHint keeps an id from meaning two shards. Masters can give the root's workspaces any id.
func (g *Registrar) requireFreeHint(tx *store.Tx, roster *peer.Roster, name string) error {
	all, rival := g.env.Clusters.Table.Resource.All(), roster.Rival(name)
	start := all.Key(logical.HintOf(name))
	for options := (store.PageOptions{From: start, Limit: 1}); rival == ""; {
		page, err := tx.Page(all, options)
		if err != nil || len(page.Entries) == 0 || !strings.HasPrefix(string(page.Entries[0].Key), string(start)) {
			return err
		}
		if object.RefOf(page.Entries[0].Key).Cluster.IsGenerated() {
			rival = member.Root.Name
		}
		options.From = page.Entries[0].Key + "\x00"
	}
	return peer.Refusal("the ids of a shard named %q could not be told from those of the shard %q: invite it under another name", name, rival)
}

func (g *Registrar) observe(tx *store.Tx, ref object.Ref, _, next *object.Stored) error {
	switch shards := g.tree.Shards(); {
	case ref.Resource == shards.Resource && ref.Name != member.Root.Name:
		shard, err := shards.Open(next)
		if err != nil {
			return err
		}
		return foreign.EditRoster(tx, func(roster *peer.Roster) error {
			// A Shard that someone has merely written has no server, and is never dialled.
			if _, joined := roster.Shards[ref.Name]; joined && shard == nil {
				roster.Shards[ref.Name] = ""
			} else if joined {
				roster.Shards[ref.Name] = shard.Spec.BaseURL
			}
			return nil
		})
	case ref == g.core.ConfigMaps.Resource.Ref(logical.Root, member.RevocationsNamespace, member.RevocationsName):
		list, err := g.core.ConfigMaps.Open(next)
		if err != nil {
			return err
		}
		return foreign.EditRoster(tx, func(roster *peer.Roster) error {
			if roster.Revoked = nil; list != nil {
				roster.Revoked = list.Data
			}
			return nil
		})
	}
	return nil
}
