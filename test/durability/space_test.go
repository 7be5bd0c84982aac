package durability

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
)

const insufficient = http.StatusInsufficientStorage

// bulky returns a ConfigMap as JSON, which is quicker to send than YAML.
func bulky(name, letter string, size int) []byte {
	return fmt.Appendf(nil, `{"metadata": {"name": %q}, "data": {"bulk": %q}}`, name, strings.Repeat(letter, size))
}

func send(c *kit.Client, method, path string, body []byte) *kit.Response {
	c.T.Helper()
	answer, err := c.Try(method, path, "application/json", body)
	kit.Must(c.T, err)
	return answer
}

// fill creates ConfigMaps until the store refuses for that reason, and returns their URLs.
func fill(c *kit.Client, size int, reason string) (urls []string) {
	c.T.Helper()
	for i := range 2000 {
		name := fmt.Sprint("bulk-", i)
		answer := send(c, http.MethodPost, kit.ConfigMaps, bulky(name, "x", size))
		if answer.Code != http.StatusCreated {
			answer.Want(insufficient, "the store is full", reason, "still work")
			return urls
		}
		urls = append(urls, kit.ConfigMaps+"/"+name)
	}
	c.T.Fatal("the store never filled up")
	return nil
}

func readAndDelete(c *kit.Client, urls []string) {
	c.T.Helper()
	for _, url := range urls {
		c.Get(url).OK()
		c.Delete(url).OK()
		c.Get(url).Want(http.StatusNotFound)
	}
}

// awaitRoom only tries to create something.
func awaitRoom(c *kit.Client) {
	c.T.Helper()
	kit.Eventually(c.T, func() error {
		if answer := c.Post(kit.ConfigMaps, kit.ConfigMap("generateName: probe-")); answer.Code != http.StatusCreated {
			return fmt.Errorf("%s", answer.Want(insufficient))
		}
		return nil
	})
}

func TestChurnKeepsTheFileBounded(t *testing.T) {
	t.Parallel()
	const objects, size, live = 64, 64 << 10, 64 * 64 << 10
	server := kit.StartProcess(t, "--etcd-compaction-interval", "50ms")
	c := server.Admin
	for round := range 12 {
		// Half are replaced, and half are deleted and made under new names.
		for i := range objects {
			name := func(round int) string { return fmt.Sprint("n", i, "-", i%2*round) }
			body := bulky(name(round), string(rune('a'+round)), size)
			if round > 0 && i%2 == 0 {
				send(c, http.MethodPut, kit.ConfigMaps+"/"+name(round), body).OK()
				continue
			} else if round > 0 {
				c.Delete(kit.ConfigMaps + "/" + name(round-1)).OK()
			}
			send(c, http.MethodPost, kit.ConfigMaps, body).OK()
		}
		before := c.Get(secrets).OK().Field(revision)
		c.Create(kit.ConfigMap("generateName: later-")).OK()
		c.AwaitCode(secrets+"?resourceVersionMatch=Exact&resourceVersion="+before, http.StatusGone)
	}
	info, err := os.Stat(filepath.Join(server.Directory, database))
	kit.Must(t, err)
	// The file grows in steps of up to 16 MiB. With all history it would have more than 12 times the live data.
	t.Logf("the file has %.1f times the live data", float64(info.Size())/live)
	if info.Size() > 4*live+16<<20 {
		t.Error("that is too much")
	}
	server.Check()
}

func TestAFullQuotaStopsOnlyGrowth(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]func(t *testing.T) []string{
		"embedded": func(*testing.T) []string { return []string{"--etcd-quota", "8Mi"} },
		"external": func(t *testing.T) []string { return []string{"--etcd-servers", kit.Etcd(t), "--etcd-quota", "8Mi"} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := kit.StartProcess(t, flags(t)...)
			server.Admin.Create(kit.Workspace("w", "")).OK()
			urls := fill(server.Admin, 200<<10, "90% of etcd's quota")
			save(t, server)
			server.Admin.Delete(kit.Workspaces + "/w").OK()
			server.Admin.AwaitCode(kit.Workspaces+"/w", http.StatusNotFound)
			readAndDelete(server.Admin, urls)
			awaitRoom(server.Admin)
			server.Check()
		})
	}
}

func TestTheServerLiftsEtcdsAlarm(t *testing.T) {
	t.Parallel()
	const quota, present = 6 << 20, "present release"
	for name, start := range map[string]func(t *testing.T) string{
		present: func(t *testing.T) string { return kit.EtcdWithQuota(t, quota) },
		"older release": func(t *testing.T) string {
			return kvtest.StartProgram(t, "--quota-backend-bytes", fmt.Sprint(quota))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address := start(t)
			// Told of a larger quota than etcd has, the server runs into the real one.
			flags := []string{"--etcd-servers", address, "--etcd-quota", "1Gi", kit.KeyFile(t)}
			server := kit.StartProcess(t, flags...)
			if name == present { // the older one takes no transaction at all while it is over its quota
				replica := kit.StartProcess(t, flags...)
				urls := fill(server.Admin, 200<<10, "etcd is over its quota")
				save(t, server)
				server.Admin.Delete(urls[0]).OK()
				replica.Admin.Get(urls[0]).Want(http.StatusNotFound)
				replica.Kill()
				readAndDelete(server.Admin, urls[1:])
				awaitRoom(server.Admin)
			}

			// Another program fills the etcd while the server is down, and then deletes its data.
			server.Kill()
			other := kvtest.Client(t, address)
			for i, err := 0, error(nil); !errors.Is(err, rpctypes.ErrNoSpace); i++ {
				kit.Must(t, err)
				_, err = other.Put(t.Context(), fmt.Sprint("/other/", i), strings.Repeat("x", 200<<10))
			}
			_, err := other.Delete(t.Context(), "/other/", clientv3.WithPrefix())
			kit.Must(t, err)
			server.Restart()
			awaitRoom(server.Admin)
			server.Check()
		})
	}
}

func TestAnAlarmInTheDirectoryIsLifted(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	address, stop, err := kit.StartEtcd(directory)
	kit.Must(t, err)
	client := kvtest.Client(t, address)
	_, err = etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Alarm(t.Context(),
		&etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, Alarm: etcdserverpb.AlarmType_NOSPACE, MemberID: 1})
	kit.Must(t, err)
	stop()
	kit.StartProcess(t, "--embedded-etcd-directory", directory).Admin.Create(kit.ConfigMap("name: a")).OK()
}
