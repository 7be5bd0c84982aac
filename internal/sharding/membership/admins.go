package membership

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// maxReplicas bounds the replicas of a shard whose admins' tokens are known.
const maxReplicas = 16

// AdminsKey holds the tokens of a shard's replicas. The root shard's are in the member list instead, for all members.
var AdminsKey = kv.Meta.Key("admins")

var ownAdmins = kv.NewKeyProjection(func(_ context.Context, entry *kv.Entry) (all []rpc.AdminTokens, size int, _ error) {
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

// WithReplica returns a new list that ends with the replica's tokens. With alone set, it has no others.
func WithReplica(all []rpc.AdminTokens, tokens rpc.AdminTokens, alone bool) []rpc.AdminTokens {
	all = slices.DeleteFunc(slices.Clone(all), func(known rpc.AdminTokens) bool { return alone || known.Replica == tokens.Replica })
	all = append(all, tokens)
	return all[max(0, len(all)-maxReplicas):]
}

// ShareAdmins makes a replica's tokens known to the others of its shard, which is not the root.
func ShareAdmins(ctx context.Context, db *kv.DB, tokens rpc.AdminTokens, alone bool) error {
	_, err := db.Update(ctx, func(tx *kv.Tx) error {
		all, err := ownAdmins.Get(&tx.Reader, AdminsKey)
		if err != nil {
			return err
		}
		encoded, err := json.Marshal(WithReplica(all, tokens, alone))
		tx.Put(AdminsKey, encoded)
		return err
	})
	return err
}

// FindAdmin returns the user with that token, in its group, or nil.
func FindAdmin(replicas []rpc.AdminTokens, groups map[string]string, token string) user.Info {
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
func OwnAdmins(db *kv.DB, groups map[string]string) authenticator.Token {
	return authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		replicas, err := ownAdmins.Get(db.Read(ctx), AdminsKey)
		if who := FindAdmin(replicas, groups, token); who != nil {
			return &authenticator.Response{User: who}, true, nil
		}
		return nil, false, err
	})
}
