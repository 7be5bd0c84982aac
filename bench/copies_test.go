package bench

import (
	"bytes"
	"fmt"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/uuid"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/gc"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/etcd"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// copyTenants adds tenants as copies of the first, with their own ids, names and UIDs. It writes them with the store's own
// transactions while the server is stopped, since creating a million through the API takes hours.
func copyTenants(b *testing.B, server *kit.Process, from, to int) {
	addOrganisations(b, server.Admin, from, to)
	kit.Must(b, server.Stop(syscall.SIGTERM))
	engine, err := etcd.Embed(b.Context(), filepath.Join(server.Directory, "etcd-server"), etcd.DefaultEmbeddedQuota)
	kit.Must(b, err)
	db, err := kv.Open(b.Context(), engine, kv.Options{CompactEvery: kv.DefaultCompactEvery})
	kit.Must(b, err)
	first := readTenant(b, db)

	start := time.Now()
	var writers errgroup.Group
	writers.SetLimit(16 * workers) // which share their waits for the disk
	for i := from; i < to; i++ {
		id := logicalcluster.NewID("root")
		writers.Go(func() error { return first.copyTo(db.Read(b.Context()), id, i) })
		if (i+1)%(10*fillStep) == 0 {
			fmt.Printf("%d tenants, after %.0f s of copying\n", i+1, time.Since(start).Seconds())
		}
	}
	kit.Must(b, writers.Wait())
	db.Close()
	kit.Must(b, engine.Close())
	debug.FreeOSMemory()
	server.Restart()
}

// storedTenant is all that the store has of the first tenant.
type storedTenant struct {
	id, parent logicalcluster.ID
	uids       []string
	// transactions have at most one object of a resource each.
	transactions [][]*kv.Entry
}

func idAt(r *kv.Reader, path string) (logicalcluster.ID, error) {
	entry, err := r.Get(directory.PathKey(logicalcluster.Path(path)))
	if err != nil {
		return "", err
	}
	return logicalcluster.ID(entry.Value), nil
}

func readTenant(b *testing.B, db *kv.DB) (t storedTenant) {
	var err error
	t.id, err = idAt(db.Read(b.Context()), tenantPath(0))
	kit.Must(b, err)
	t.parent, err = idAt(db.Read(b.Context()), "root:"+organisationName(0))
	kit.Must(b, err)
	earlier := map[string]int{}
	add := func(entry *kv.Entry) {
		turn := 0
		if kv.Objects.Contains(entry.Key) {
			stored, err := (&object.Store{}).Open(b.Context(), entry)
			kit.Must(b, err)
			meta, err := stored.Meta()
			kit.Must(b, err)
			t.uids, turn = append(t.uids, string(meta.UID)), earlier[stored.Resource.String()]
			earlier[stored.Resource.String()]++
		}
		if turn == len(t.transactions) {
			t.transactions = append(t.transactions, nil)
		}
		t.transactions[turn] = append(t.transactions[turn], entry)
	}
	kit.Must(b, db.Dump(b.Context(), func(dump kv.Dump) error {
		for entry, err := range dump.Entries {
			if err != nil {
				return err
			}
			if strings.Contains(string(entry.Key), "/"+string(t.id)) || strings.Contains(string(entry.Key), tenantName(0)) {
				for _, unpacked := range kv.Unpack(entry) {
					add(unpacked)
				}
			}
		}
		return nil
	}))
	return t
}

// copyTo replaces each text by one of the same length, which leaves protobuf whole.
func (t storedTenant) copyTo(r *kv.Reader, id logicalcluster.ID, i int) error {
	parent, err := idAt(r, "root:"+organisationName(i))
	if err != nil {
		return err
	}
	changes := [][2]string{
		{string(t.id), string(id)}, {string(t.parent), string(parent)},
		{tenantName(0), tenantName(i)}, {organisationName(0), organisationName(i)}, {adminMark(t.id), adminMark(id)},
	}
	for _, export := range []string{"tenancy.kcp.io", "topology.kcp.io"} {
		changes = append(changes, [2]string{t.id.DefaultBindingName("root", export), id.DefaultBindingName("root", export)})
	}
	for _, uid := range t.uids {
		changes = append(changes, [2]string{uid, string(uuid.NewUUID())})
	}
	changed := func(text []byte) []byte {
		text = slices.Clone(text)
		for _, change := range changes {
			for rest, at := text, 0; at >= 0; {
				if at = bytes.Index(rest, []byte(change[0])); at >= 0 {
					rest = rest[at+copy(rest[at:], change[1]):]
				}
			}
		}
		return text
	}
	for _, entries := range t.transactions {
		_, err := kv.Update(r, func(tx *kv.Tx) error {
			tx.Pack(string(id))
			for _, entry := range entries {
				key := kv.Key(changed([]byte(entry.Key)))
				if _, err := tx.Get(key); err != nil { // only what is known to be new is packed
					return err
				}
				tx.Put(key, changed(entry.Value))
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// adminMark ends the key that a workspace's creator has in the access index.
func adminMark(id logicalcluster.ID) string {
	return gc.AccessMark(object.BuiltIn("rbac.authorization.k8s.io", "clusterrolebindings").Ref(id, "", "workspace-admin").Key())
}
