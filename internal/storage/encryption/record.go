package encryption

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/storage/value"

	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// RecordKey holds a record.
var RecordKey = kv.Meta.Key("encryption")

// serverSecrets are the keys that object.Store.Secret keeps.
var serverSecrets = []kv.Key{kv.Meta.Key("authorities"), kv.Meta.Key("service-account-key")}

// record says which keys a store needs. It is stored as JSON: fields may be added, but never changed.
type record struct {
	// Samples have a value of each key with which a Secret may be encrypted. A server that cannot read one does not start.
	Samples [][]byte `json:"samples"`
	// Settled is the digest of the keys that all values are encrypted with. It is empty until that is so.
	Settled string `json:"settled,omitempty"`
}

func parseRecord(text []byte) (r record, _ error) {
	if len(text) > 0 {
		if err := json.Unmarshal(text, &r); err != nil {
			return r, fmt.Errorf("%s is damaged: %w", RecordKey, err)
		}
	}
	return r, nil
}

func readRecord(r *kv.Reader) (record, error) {
	entry, err := r.Get(RecordKey)
	if err != nil || entry == nil {
		return record{}, err
	}
	return parseRecord(entry.Value)
}

func (r record) put(tx *kv.Tx) error {
	encoded, err := json.Marshal(r)
	tx.Put(RecordKey, encoded)
	return err
}

func (k *Keys) sample(ctx context.Context) ([]byte, error) {
	return secretsTransformer{k}.TransformToStorage(ctx, []byte("sample"), value.DefaultContext(RecordKey))
}

// refusal is a start that must not go on. Nothing has been written by then.
type refusal struct{ error }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// Fit refuses a store that needs a key which is not at hand, as Open does. It writes nothing.
func (k *Keys) Fit(r *kv.Reader) error {
	_, _, err := k.verify(r)
	return err
}

// verify refuses a store that needs a key which is not at hand. It counts the samples that are of another key than the one that encrypts.
func (k *Keys) verify(r *kv.Reader) (found record, stale int, err error) {
	if found, err = readRecord(r); err != nil {
		return found, 0, err
	}
	for _, sample := range found.Samples {
		_, old, err := secretsTransformer{k}.TransformFromStorage(r.Context(), sample, value.DefaultContext(RecordKey))
		if err != nil {
			return found, 0, k.explain(labelOf(sample), found, err)
		} else if old {
			stale++
		}
	}
	if len(found.Samples) > 0 {
		return found, stale, nil
	}
	// Format 1 has no record.
	for _, key := range serverSecrets {
		entry, err := r.Get(key)
		if err != nil {
			return found, 0, err
		} else if entry == nil {
			continue
		}
		if _, _, err := (secretsTransformer{k}).TransformFromStorage(r.Context(), entry.Value, value.DefaultContext(key)); err != nil {
			return found, 0, k.explain(labelOf(entry.Value), found, err)
		}
	}
	return found, 0, nil
}

func (k *Keys) explain(label string, found record, cause error) error {
	const unchanged = "Nothing has been changed."
	rotating := ""
	if len(found.Samples) > 1 {
		rotating = " A former key must stay until the log says that all values have been encrypted again."
	}
	if !strings.HasPrefix(label, ownPrefix) {
		return refuse("the store's Secrets are encrypted with the key %.100q, and %s must be able to read it: %w. %s%s",
			strings.Trim(strings.TrimPrefix(label, sealedPrefix), ":"), providersFlag, cause, unchanged, rotating)
	}
	lack := "is not in " + k.path()
	if len(k.Ring) == 0 {
		lack = "should be in " + k.path() + ", but there is no such file"
	}
	return refuse("the store's Secrets are encrypted with the key %.40s, which %s. %s%s Copy %s from the server that has used "+
		"this store, or name it with %s. If it is lost, restore a backup, which has the key",
		nameOf(label), lack, unchanged, rotating, FileName, keyFlag)
}

// ProvidedKeys returns the keys from an EncryptionConfiguration that a shard's Secrets need, given its values below kv.Meta.
// It also reports whether they need a key file.
func ProvidedKeys(meta map[kv.Key][]byte) (names []string, keyFile bool, _ error) {
	found, err := parseRecord(meta[RecordKey])
	for _, key := range serverSecrets {
		found.Samples = append(found.Samples, meta[key])
	}
	for _, sample := range found.Samples {
		if label := labelOf(sample); strings.HasPrefix(label, ownPrefix) {
			keyFile = true
		} else if label != "" {
			names = append(names, nameOf(label))
		}
	}
	slices.Sort(names)
	return slices.Compact(names), keyFile, err
}
