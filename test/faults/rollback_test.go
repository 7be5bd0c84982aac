package faults

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
)

func TestAnEtcdThatGoesBackStopsItsServers(t *testing.T) {
	t.Parallel()
	for name, othersWrites := range map[string]int{"alone": 0, "shared": 200} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			data, snapshot := t.TempDir(), t.TempDir()+"/snapshot"
			address, stop, err := kit.StartEtcd(data)
			kit.Must(t, err)
			t.Cleanup(func() { stop() })
			relay := kit.NewRelay(t, address, nil)
			// switchTo stops the etcd, and has the relay lead to a new one on a directory.
			switchTo := func(directory string, meanwhile func()) {
				stop()
				meanwhile()
				address, stop, err = kit.StartEtcd(directory)
				kit.Must(t, err)
				client := kvtest.Client(t, address)
				for i := 0; directory == snapshot && i < othersWrites; i++ {
					_, err := client.Put(t.Context(), "/other", "")
					kit.Must(t, err)
				}
				relay.Redirect(address)
			}
			flags := []string{"--etcd-servers", relay.URL, kit.KeyFile(t), "--shard-base-url", "https://coppice.example"}
			replicas := []*kit.Process{kit.StartProcess(t, flags...), kit.StartProcess(t, flags...)}
			replicas[0].Admin.Create(kit.ConfigMap("name: early")).OK()
			switchTo(data, func() { kit.Must(t, os.CopyFS(snapshot, os.DirFS(data))) })
			var seen string
			for i := range 20 {
				replicas[i%2].Admin.AwaitCode(kit.ConfigMaps, http.StatusOK)
				seen = replicas[i%2].Admin.Create(kit.ConfigMap(fmt.Sprint("name: lost-", i))).OK().Field(".metadata.resourceVersion")
			}

			switchTo(snapshot, func() {})
			for _, replica := range replicas {
				if err := replica.Wait(); err == nil || !strings.Contains(replica.Log(), "etcd has gone back") {
					t.Errorf("the replica has ended with %v", err)
				}
			}
			replicas[0].Restart()
			admin := replicas[0].Admin
			admin.Get(kit.ConfigMaps).Has(kit.Names, "early kube-root-ca.crt")
			admin.Get(kit.ConfigMaps + "?resourceVersionMatch=Exact&resourceVersion=" + seen).Want(http.StatusGone)
			admin.Watch(kit.ConfigMaps+"?watch=1&resourceVersion="+seen).Next().Has(".code", "410")
		})
	}
}
