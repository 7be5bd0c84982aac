package testkit

import (
	"encoding/base64"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// EtcdKeys returns a function that lists the keys of the store at an etcd's URL, below a prefix such as "w/".
func EtcdKeys(t testing.TB, url string) func(prefix string) []string {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{url}, Logger: zap.NewNop()})
	Must(t, err)
	t.Cleanup(func() { Must(t, client.Close()) })
	return func(prefix string) (keys []string) {
		t.Helper()
		const root = "/coppice/"
		found, err := client.Get(t.Context(), root+prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
		Must(t, err)
		for _, kv := range found.Kvs {
			keys = append(keys, strings.TrimPrefix(string(kv.Key), root))
		}
		return keys
	}
}

// KeyFile returns the flag with which replicas agree on the key of their Secrets.
func KeyFile(t testing.TB) string {
	t.Helper()
	return "--encryption-key-file=" + WriteFile(t, "encryption.key", base64.StdEncoding.EncodeToString([]byte(strings.Repeat("k", 32))))
}
