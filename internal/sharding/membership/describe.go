package membership

import (
	"encoding/json"
	"fmt"

	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Describe returns the name and the admins' tokens of a shard, given its values below kv.Meta. The root shard's name is empty.
func Describe(meta map[kv.Key][]byte) (name string, admins []rpc.AdminTokens, _ error) {
	var identity ShardIdentity
	var list rpc.MemberList
	for key, into := range map[kv.Key]any{shardIdentityKey: &identity, AdminsKey: &admins, replication.MemberListKey: &list} {
		if value, stored := meta[key]; stored {
			if err := json.Unmarshal(value, into); err != nil {
				return "", nil, fmt.Errorf("%s is damaged: %w", key, err)
			}
		}
	}
	return identity.Name, append(admins, list.Admins...), nil
}
