package server

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/coppice-dev/coppice/internal/kinds/kube/serviceaccount"
	"github.com/coppice-dev/coppice/internal/sharding/membership"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/encryption"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// restoreKeys puts a backup's keys in the key file, and returns its path if it has written it. The keys
// that are there stay, and stay ahead. With renew a new one comes first, which the server then encrypts everything with.
func (p *Place) restoreKeys(carried encryption.Keyring, renew bool) (path string, _ error) {
	from := p.options.encryptionFiles()
	if len(carried) == 0 || (from.Key == "" && !p.writesRoot()) {
		return "", nil
	}
	path = cmp.Or(from.Key, from.DefaultKey)
	present, err := encryption.ReadKeyring(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("--%s: %w", keyFileFlag, err)
	}
	var ring encryption.Keyring
	if renew {
		if ring, err = encryption.NewKeyring(); err != nil {
			return "", err
		}
	}
	ring = ring.With(present).With(carried)
	if len(ring) == len(present) {
		return "", nil
	}
	return path, ring.Save(path)
}

// withoutKeys leaves out the authorities, the signing key and the admins' tokens, which the next start makes anew.
// Its entries are not in order.
func withoutKeys(dump kv.Dump) kv.Dump {
	entries := dump.Entries
	dump.Entries = func(yield func(*kv.Entry, error) bool) {
		for entry, err := range entries {
			switch {
			case err != nil:
			case entry.Key == authoritiesKey, entry.Key == serviceaccount.StoredKey,
				entry.Key == membership.AdminsKey, entry.Key == serviceaccount.RenewalKey, serviceaccount.IsFormerIssuers(entry.Key):
				continue
			case entry.Key == replication.MemberListKey:
				var memberList *rpc.MemberList
				if memberList, err = rpc.ParseMemberList(entry.Value); err == nil {
					memberList.Admins, memberList.Trust = nil, ""
					entry = &kv.Entry{Key: entry.Key}
					entry.Value, err = json.Marshal(memberList)
				}
			}
			if !yield(entry, err) || err != nil {
				return
			}
		}
		yield(&kv.Entry{Key: serviceaccount.RenewalKey}, nil)
	}
	return dump
}
