package rpc

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

// MemberList is what every member must know of the installation. The root shard
// keeps it, as JSON: fields may be added, but never changed. Do not modify a shared one.
type MemberList struct {
	// Shards are the URLs of the shards besides the root, by name. That of a
	// removed one is empty: its ids are never given to another.
	Shards map[string]string `json:"shards,omitempty"`
	// Stores are the ids of the data with which those shards have joined.
	Stores  map[string]string    `json:"stores,omitempty"`
	Revoked joinfile.Revocations `json:"revoked,omitempty"`
	// Trust is what each join file's should be. It is empty until the members' authority has been rotated.
	Trust string `json:"trust,omitempty"`
	// Identities are those of the root's exports, by name.
	Identities map[string]string `json:"identities,omitempty"`
	// Admins are the tokens in the kubeconfigs of the root shard's replicas, newest last.
	Admins []AdminTokens `json:"admins,omitempty"`

	byHint map[string]string
}

// AdminTokens are the SHA-256 hashes of one replica's tokens, by user.
type AdminTokens struct {
	Replica string            `json:"replica"`
	Hashes  map[string]string `json:"hashes"`
	// Restored are the users whose tokens the replica has taken over from a backup, by their hashes.
	Restored map[string]string `json:"restored,omitempty"`
}

// Users yields the hash of each token, with its user.
func (a AdminTokens) Users(yield func(hash, name string) bool) {
	for name, hash := range a.Hashes {
		if !yield(hash, name) {
			return
		}
	}
	maps.All(a.Restored)(yield)
}

// ParseMemberList reads a stored member list. That of no text is empty. Its Shards and Stores are never nil.
func ParseMemberList(text []byte) (*MemberList, error) {
	r := &MemberList{byHint: map[string]string{}}
	if len(text) > 0 {
		if err := json.Unmarshal(text, r); err != nil {
			return nil, fmt.Errorf("the member list is damaged: %w", err)
		}
	}
	if r.Shards == nil {
		r.Shards = map[string]string{}
	}
	if r.Stores == nil {
		r.Stores = map[string]string{}
	}
	for name := range r.Shards {
		r.byHint[logicalcluster.HintOf(name)] = name
	}
	return r, nil
}

// Owner returns the shard of a workspace. The root's are those that no other shard's hint starts.
func (r *MemberList) Owner(id logicalcluster.ID) string {
	if len(r.byHint) > 0 {
		if name, found := r.byHint[id.Hint()]; found {
			return name
		}
	}
	return joinfile.Root.Name
}

// Removed reports whether a shard has left the installation.
func (r *MemberList) Removed(shard string) bool {
	url, known := r.Shards[shard]
	return known && url == ""
}

// Present returns the names of the shards that have not been removed, the root first.
func (r *MemberList) Present() []string {
	return append([]string{joinfile.Root.Name}, slices.DeleteFunc(slices.Sorted(maps.Keys(r.Shards)), r.Removed)...)
}

// Rival returns a shard whose ids could not be told from those of one with this name, or nothing.
func (r *MemberList) Rival(shard string) string {
	hint := logicalcluster.HintOf(shard)
	if hint == logicalcluster.HintOf(joinfile.Root.Name) && shard != joinfile.Root.Name {
		return joinfile.Root.Name
	}
	if r.byHint[hint] == shard {
		return ""
	}
	return r.byHint[hint]
}
