package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/coppice-dev/coppice/internal/kinds/kube/serviceaccount"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/encryption"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Survey is what a first reading of a backup has found.
type Survey struct {
	Keys int64
	// Taken is zero if the backup does not say.
	Taken time.Time
	// Shard is empty for the root shard.
	Shard string
	// Members are the URLs of the other shards by their names, if it is the root shard.
	Members map[string]string
	// ProvidedKeys are those of an EncryptionConfiguration that its Secrets need.
	ProvidedKeys []string
	// NeedsKeyFile is set if they need a key file, and the backup lacks its keys.
	NeedsKeyFile bool
	// KeyFile is the one that Restore has written, if any.
	KeyFile string

	// Authorities and SigningKey say whether it has the installation's CAs, and a key that signs tokens.
	Authorities, SigningKey bool
	// These count what gives access, and the revocations that take it away.
	AdminTokens, ServiceAccounts, Secrets, RoleBindings, ClusterRoleBindings, APIBindings, Revocations int

	// admins are the users of the shard's kubeconfigs, by the hashes of their tokens.
	admins  map[string]string
	keyring encryption.Keyring
}

// HasKeyring reports whether the backup has the keys of a key file.
func (s *Survey) HasKeyring() bool { return len(s.keyring) > 0 }

// SurveyBackup reads a dump to its end, and fails unless it is whole and this release can serve it.
func SurveyBackup(ctx context.Context, dump kv.Dump) (*Survey, error) {
	const rbac = "rbac.authorization.k8s.io"
	s := &Survey{Taken: dump.Taken, admins: map[string]string{}}
	counts := map[object.Resource]*int{
		object.BuiltIn("", "serviceaccounts"): &s.ServiceAccounts, object.BuiltIn("", "secrets"): &s.Secrets,
		object.BuiltIn(rbac, "rolebindings"): &s.RoleBindings, object.BuiltIn(rbac, "clusterrolebindings"): &s.ClusterRoleBindings,
		object.BuiltIn("apis.kcp.io", "apibindings"): &s.APIBindings,
	}
	own := map[kv.Key][]byte{}
	for entry, err := range dump.Entries {
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		s.Keys++
		if kv.Meta.Contains(entry.Key) {
			if entry.Err() != nil {
				return nil, fmt.Errorf("the server's own %s was damaged when the backup was taken: restore an earlier one", entry.Key)
			}
			own[entry.Key] = entry.Value
		}
		for _, unpacked := range kv.Unpack(entry) {
			if resource, _, isObject := object.PlaceOf(unpacked.Key); isObject && counts[resource] != nil {
				*counts[resource]++
			}
		}
	}
	if err := kv.CheckFormat(own[kv.FormatKey]); err != nil {
		return nil, err
	}
	return s, s.readMeta(own, dump.Keyring)
}

func (s *Survey) readMeta(own map[kv.Key][]byte, keyring string) (err error) {
	if s.keyring, err = encryption.ParseKeyring(keyring); err != nil {
		return fmt.Errorf("the backup's keys are damaged: %w", err)
	}
	name, replicas, errShard := membership.Describe(own)
	memberList, errMemberList := rpc.ParseMemberList(own[replication.MemberListKey])
	provided, keyFile, errKeys := encryption.ProvidedKeys(own)
	if err := cmp.Or(errShard, errMemberList, errKeys); err != nil {
		return err
	}
	for _, replica := range replicas {
		maps.Insert(s.admins, replica.Users)
	}
	s.Shard, s.ProvidedKeys, s.AdminTokens, s.Revocations = name, provided, len(s.admins), len(memberList.Revoked)
	s.Members = memberList.Shards
	maps.DeleteFunc(s.Members, func(_, url string) bool { return url == "" })
	s.NeedsKeyFile = keyFile && !s.HasKeyring()
	s.Authorities, s.SigningKey = own[authoritiesKey] != nil, own[serviceaccount.StoredKey] != nil
	return nil
}
