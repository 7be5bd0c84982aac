package encryption

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// replica is what a running server tells the others on its store. It is JSON: fields may be added, but never changed.
type replica struct {
	// Writes is the digest of the keys that it encrypts with.
	Writes string `json:"writes"`
	// Reads has the label of each of its keys.
	Reads []string `json:"reads"`
}

// describe also returns the labels of the keys that encrypt.
func (k *Keys) describe() (self replica, writes []string) {
	digest := sha256.New()
	for _, own := range k.Ring {
		self.Reads = append(self.Reads, own.label)
	}
	if k.ringWrites {
		writes = append(writes, k.Ring[0].label)
		digest.Write([]byte(k.Ring[0].label))
	}
	for _, rule := range k.providers.rules {
		for _, provided := range rule.keys {
			self.Reads = append(self.Reads, provided.label)
		}
		if first := rule.keys[0]; rule.encrypts() {
			writes = append(writes, first.label)
			digest.Write(fmt.Appendf(nil, "%q %q %q", rule.resource, first.label, first.secret))
		}
	}
	self.Writes = fmt.Sprintf("%x", digest.Sum(nil)[:16])
	return self, writes
}

func runningReplicas(r *kv.Reader) (all []replica, _ error) {
	for entry, err := range r.Scan(kv.Replicas) {
		if err != nil {
			return nil, err
		}
		var one replica
		if err := json.Unmarshal(entry.Value, &one); err != nil {
			return nil, fmt.Errorf("%s is damaged: %w", entry.Key, err)
		}
		all = append(all, one)
	}
	return all, nil
}

// requireReaders refuses to encrypt what one of the replicas could not read.
func (k *Keys) requireReaders(running []replica) error {
	_, writes := k.describe()
	for _, label := range writes {
		if slices.ContainsFunc(running, func(other replica) bool { return !slices.Contains(other.Reads, label) }) {
			return refuse("a running replica lacks the key %q, and could not read what this one would write. "+
				"Add a new key in second place, restart every replica, and only then put it first", nameOf(label))
		}
	}
	return nil
}
