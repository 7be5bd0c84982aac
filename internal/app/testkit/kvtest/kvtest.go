package kvtest

import (
	"fmt"
	"os/exec"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/storage/etcd"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Engine starts an etcd of the test's own.
type Engine func(t testing.TB) kv.Engine

// EachEngine runs a test on every way of having an etcd.
func EachEngine(t *testing.T, test func(t *testing.T, engine Engine)) {
	for name, engine := range map[string]Engine{"embedded": Embedded, "external": External, "program": Program} {
		t.Run(name, func(t *testing.T) { test(t, engine) })
	}
}

// EachStore is EachEngine, and once more after a restore.
func EachStore(t *testing.T, test func(t *testing.T, engine Engine)) {
	EachEngine(t, test)
	t.Run("restored", func(t *testing.T) { test(t, Restored) })
}

// Embedded runs etcd in the process, as the server does by default.
func Embedded(t testing.TB) kv.Engine { return EmbeddedWithQuota(t, etcd.DefaultEmbeddedQuota) }

// EmbeddedWithQuota is Embedded with a quota in bytes.
func EmbeddedWithQuota(t testing.TB, quota int64) kv.Engine {
	t.Helper()
	engine, err := etcd.Embed(t.Context(), t.TempDir()+"/etcd", quota)
	return keep(t, engine, err)
}

// Restored is Embedded with an empty store whose revisions lie far ahead of etcd's.
func Restored(t testing.TB) kv.Engine {
	t.Helper()
	engine := Embedded(t)
	for key, value := range map[string]string{"format": "1", "revision-offset": "1000000000"} {
		PutRaw(t, engine, kv.DefaultPrefix+"/m/"+key, value)
	}
	return engine
}

// External reaches, over gRPC, an etcd of the release that the server embeds.
func External(t testing.TB) kv.Engine { return Connect(t, testkit.Etcd(t)) }

// Program reaches the etcd program that make tools installs, which is of an older release.
func Program(t testing.TB) kv.Engine { return Connect(t, StartProgram(t)) }

// StartProgram starts that program with further flags, and returns its URL.
func StartProgram(t testing.TB, flags ...string) string {
	t.Helper()
	clients, peers := fmt.Sprint("http://127.0.0.1:", testkit.FreePort(t)), fmt.Sprint("http://127.0.0.1:", testkit.FreePort(t))
	command := exec.CommandContext(t.Context(), testkit.Program(t, "etcd"), "--data-dir", t.TempDir()+"/etcd",
		"--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers,
		"--heartbeat-interval", "10", "--election-timeout", "50")
	command.Args = append(command.Args, flags...)
	testkit.Must(t, command.Start())
	t.Cleanup(func() { _ = command.Wait() }) // the test's context has killed it
	testkit.AwaitListener(t, clients[len("http://"):])
	return clients
}

// Connect reaches a running etcd.
func Connect(t testing.TB, address string) kv.Engine {
	t.Helper()
	engine, err := etcd.Connect(t.Context(), etcd.External{Servers: []string{address}})
	return keep(t, engine, err)
}

// Client returns etcd's own client, for a test that goes behind the server's back.
func Client(t testing.TB, address string) *clientv3.Client {
	t.Helper()
	client, err := etcd.External{Servers: []string{address}}.Client()
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, client.Close()) })
	return client
}

// PutRaw writes one of the engine's keys as it is, with no prefix and no checksum.
func PutRaw(t testing.TB, engine kv.Engine, key, value string) {
	t.Helper()
	_, _, err := engine.Commit(t.Context(), nil, []kv.Write{{Span: kv.Span{Key: key}, Value: []byte(value)}})
	testkit.Must(t, err)
}

func keep(t testing.TB, engine etcd.Engine, err error) kv.Engine {
	t.Helper()
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, engine.Close()) })
	return engine
}

// Open opens a store until the test ends.
func Open(t testing.TB, engine kv.Engine, options kv.Options) *kv.DB {
	t.Helper()
	db, err := kv.Open(t.Context(), engine, options)
	testkit.Must(t, err)
	t.Cleanup(db.Close)
	return db
}

// Put writes one key, and returns its revision.
func Put(t testing.TB, db *kv.DB, key kv.Key, value string) int64 {
	t.Helper()
	commit, err := db.Update(t.Context(), func(tx *kv.Tx) error {
		tx.Put(key, []byte(value))
		return nil
	})
	testkit.Must(t, err)
	return commit.Revision
}
