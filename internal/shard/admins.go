package shard

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/peer"
	"github.com/coppice-dev/coppice/internal/store"
)

// maxReplicas bounds the replicas of a shard whose admins' tokens are known.
const maxReplicas = 16

// AdminsKey holds the tokens of a shard's replicas. The root shard's are in the roster instead, for all members.
var AdminsKey = store.Meta.Key("admins")

var ownAdmins = store.NewKeyView(func(_ context.Context, entry *store.Entry) (all []peer.AdminTokens, size int, _ error) {
	if entry == nil {
		return nil, 0, nil
	}
	if err := json.Unmarshal(entry.Value, &all); err != nil {
		return nil, 0, fmt.Errorf("%s is damaged: %w", AdminsKey, err)
	}
	return all, len(entry.Value), nil
})

// TokenHash is how the store names a token.
func TokenHash(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// withReplica returns a new list that ends with the replica's tokens. With alone set, it has no others.
func withReplica(all []peer.AdminTokens, tokens peer.AdminTokens, alone bool) []peer.AdminTokens {
	all = slices.DeleteFunc(slices.Clone(all), func(known peer.AdminTokens) bool { return alone || known.Replica == tokens.Replica })
	all = append(all, tokens)
	return all[max(0, len(all)-maxReplicas):]
}

// ShareAdmins makes a replica's tokens known to the others of its shard, which is not the root.
func ShareAdmins(ctx context.Context, db *store.DB, tokens peer.AdminTokens, alone bool) error {
	_, err := db.Update(ctx, func(tx *store.Tx) error {
		all, err := ownAdmins.Get(&tx.Reader, AdminsKey)
		if err != nil {
			return err
		}
		encoded, err := json.Marshal(withReplica(all, tokens, alone))
		tx.Put(AdminsKey, encoded)
		return err
	})
	return err
}

// findAdmin returns the user with that token, in its group, or nil.
func findAdmin(replicas []peer.AdminTokens, groups map[string]string, token string) user.Info {
	wanted := TokenHash(token)
	for _, replica := range replicas {
		for hash, name := range replica.Users {
			if hash == wanted {
				return &user.DefaultInfo{Name: name, Groups: []string{groups[name]}}
			}
		}
	}
	return nil
}

// OwnAdmins knows the tokens that ShareAdmins has stored, given each user's group.
func OwnAdmins(db *store.DB, groups map[string]string) authenticator.Token {
	return authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		replicas, err := ownAdmins.Get(db.Read(ctx), AdminsKey)
		if who := findAdmin(replicas, groups, token); who != nil {
			return &authenticator.Response{User: who}, true, nil
		}
		return nil, false, err
	})
}

// Admins knows the tokens in the kubeconfigs of all the root shard's replicas, given each user's
// group. Elsewhere than on that shard, the privileged ones among them count for nothing more.
func (t Tokens) Admins(groups map[string]string) authenticator.Token {
	return authenticator.TokenFunc(func(_ context.Context, token string) (*authenticator.Response, bool, error) {
		who := findAdmin(t.Peers.Roster().Admins, groups, token)
		if who == nil {
			return nil, false, nil
		}
		if !t.Peers.IsRoot() {
			who = peer.UserOf(who).Info()
		}
		return &authenticator.Response{User: who}, true, nil
	})
}
