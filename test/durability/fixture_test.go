package durability

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"flag"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
	"github.com/coppice-dev/coppice/internal/base/pki"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/storage/etcd"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

var newFixture = flag.String("write-fixture", "", "write testdata/format-`name` with this release")

// TestAFixtureCanBeWritten keeps the way to write one in working order. Without the flag it throws the result away.
func TestAFixtureCanBeWritten(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	if *newFixture != "" {
		folder = "testdata/format-" + *newFixture
		kit.Must(t, os.Mkdir(folder, 0o755))
	}
	server := kit.NewProcess(t, fixtureFlags(t)...)
	storeLastingAuthorities(t, filepath.Join(server.Directory, "etcd-server"))
	server.Restart()
	awaitRest(t, server.Master)
	stock, _ := listAll(t, server.Master)
	root := server.Master.In("root")
	const migrations = "/apis/migration.kcp.io/v1alpha1/logicalclustermigrations"
	root.Post(migrations, "{apiVersion: migration.kcp.io/v1alpha1, kind: LogicalClusterMigration, metadata: {name: stay}, "+
		"spec: {destinationShard: root, logicalCluster: "+populate(t, root)+"}}").OK()
	root.CreateChild("deleted", "").Post(kit.ConfigMaps, kit.ConfigMap("name: kept")).OK()
	root.Delete(kit.Workspaces + "/deleted").OK()
	awaitRest(t, server.Master)
	objects, _ := listAll(t, server.Master)
	// A later release may bring up to date what it puts in the root itself, and so the bindings to that.
	maps.DeleteFunc(objects, func(name string, object *unstructured.Unstructured) bool {
		provider, _, _ := unstructured.NestedString(object.Object, "status", "apiExportClusterName")
		return provider == "root" || (stock[name] != nil && !strings.Contains(name, kit.Shards))
	})
	encoded, err := json.Marshal(objects)
	kit.Must(t, err)
	kit.Must(t, os.WriteFile(filepath.Join(server.Directory, fixtureObjects), encoded, 0o600))
	kit.Must(t, os.WriteFile(filepath.Join(folder, fixtureBackup), readFile(t, save(t, server)), 0o644))
	kit.Must(t, server.Stop(syscall.SIGTERM))
	shrink(t, server.Directory)

	var file bytes.Buffer
	compressed := gzip.NewWriter(&file)
	archive := tar.NewWriter(compressed)
	kit.Must(t, errors.Join(archive.AddFS(os.DirFS(server.Directory)), archive.Close(), compressed.Close()))
	if file.Len() > 256<<10 {
		t.Errorf("the fixture has grown to %d bytes", file.Len())
	}
	kit.Must(t, os.WriteFile(filepath.Join(folder, fixtureData), file.Bytes(), 0o644))
}

// storeLastingAuthorities gives a new store CAs that hold on whichever day the fixture is opened.
func storeLastingAuthorities(t *testing.T, directory string) {
	lasting := func(name string) pki.Pair {
		pair, errMake := pki.NewAuthority(name)
		parsed, errParse := tls.X509KeyPair(pair.Cert, pair.Key)
		kit.Must(t, errors.Join(errMake, errParse))
		parsed.Leaf.NotBefore, parsed.Leaf.NotAfter = time.Unix(0, 0), time.Now().AddDate(200, 0, 0)
		signed, err := x509.CreateCertificate(rand.Reader, parsed.Leaf, parsed.Leaf, parsed.Leaf.PublicKey, parsed.PrivateKey)
		kit.Must(t, err)
		return pki.Pair{Cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), Key: pair.Key}
	}
	encoded, errEncode := json.Marshal(joinfile.Authorities{Members: lasting("coppice-members"), Serving: lasting("coppice-ca")})
	engine, err := etcd.Embed(t.Context(), directory, etcd.DefaultEmbeddedQuota)
	kit.Must(t, errors.Join(errEncode, err))
	db, err := kv.Open(t.Context(), engine, kv.Options{})
	kit.Must(t, err)
	kvtest.Put(t, db, kv.Meta.Key("authorities"), string(encoded))
	db.Close()
	kit.Must(t, engine.Close())
}

func unpack(t *testing.T, file, directory string) {
	t.Helper()
	compressed, err := gzip.NewReader(bytes.NewReader(readFile(t, file)))
	kit.Must(t, err)
	for archive := tar.NewReader(compressed); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		kit.Must(t, err)
		if path := filepath.Join(directory, header.Name); header.Typeflag == tar.TypeReg {
			text, err := io.ReadAll(archive)
			kit.Must(t, errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, text, 0o600)))
		}
	}
}
