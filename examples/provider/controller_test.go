package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/features"
	featuretest "k8s.io/client-go/features/testing"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	orders      = "/apis/example.io/v1/namespaces/default/databases/orders"
	credentials = "/api/v1/namespaces/default/secrets/orders-credentials"
	binding     = kit.Bindings + "/databases"
	phase       = ".status.phase"
)

// deployment is the service in the root of a server of its own.
type deployment struct {
	root   *kit.Client
	config *rest.Config
	// serving counts the URLs that are being served, and streamed the lists that came as watches.
	serving, streamed atomic.Int32
}

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	os.Exit(m.Run())
}

func deploy(t *testing.T) *deployment {
	server := coppicetest.Start(t)
	return deployIn(kit.NewClient(t, server.Config("root")), server.UserConfig(t, "root", "controller"))
}

func deployIn(root *kit.Client, controller *rest.Config) *deployment {
	t, d := root.T, &deployment{root: root, config: controller}
	for manifest := range strings.SplitSeq(kit.Example(t, "provider/service.yaml"), "\n---\n") {
		d.root.Create(manifest).OK()
	}
	d.root.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: controller},
  roleRef: {kind: ClusterRole, name: database-controller}, subjects: [{kind: User, name: controller}]}`).OK()
	d.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return streamCounter{next, &d.streamed} })
	return d
}

type streamCounter struct {
	next  http.RoundTripper
	count *atomic.Int32
}

func (s streamCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Query().Has("sendInitialEvents") && strings.HasPrefix(req.URL.Path, "/services/") {
		s.count.Add(1)
	}
	return s.next.RoundTrip(req)
}

func (d *deployment) startController(t *testing.T) {
	ended := make(chan error)
	go func() {
		ended <- followEndpoints(t.Context(), d.config, "databases", func(ctx context.Context, endpoint *rest.Config) error {
			d.serving.Add(1)
			defer d.serving.Add(-1)
			return serve(ctx, endpoint)
		})
	}()
	t.Cleanup(func() { kit.Must(t, <-ended) })
}

// consumer makes a workspace with a Database, whose user is the workspace's name.
func (d *deployment) consumer(name string) *kit.Client { return d.consumerOn("root", name) }

func (d *deployment) consumerOn(shard, name string) *kit.Client {
	t := d.root.T
	tenant := d.root.In(d.root.Post(kit.Workspaces, kit.Workspace(name, kit.On(shard))).OK().Field(".spec.cluster"))
	tenant.Post(kit.Bindings, kit.Example(t, "provider/binding.yaml")).OK()
	tenant.Create(strings.Replace(kit.Example(t, "provider/database.yaml"), "shop", name, 1)).OK()
	return tenant
}

func TestEachOfManyConsumersGetsItsOwnSecret(t *testing.T) {
	for _, streaming := range []bool{true, false} {
		t.Run(fmt.Sprint("WatchListClient=", streaming), func(t *testing.T) {
			featuretest.SetFeatureDuringTest(t, features.WatchListClient, streaming)
			const count = 200
			d, tenants := deploy(t), map[string]*kit.Client{}
			for i := range count {
				if i == count/2 {
					d.startController(t) // half come from its first list, and half as events
				}
				tenants[fmt.Sprint("t", i)] = d.consumer(fmt.Sprint("t", i))
			}
			passwords := map[string]bool{}
			for name, tenant := range tenants {
				tenant.Await(orders, phase, "Ready").Has(".status.secretName", "orders-credentials")
				secret := tenant.Get(credentials).Has(".data.user",
					base64.StdEncoding.EncodeToString([]byte(name))).Has(kit.Label("example.io/service"), "databases")
				passwords[secret.Field(".data.password")] = true
			}
			if len(passwords) != count || (d.streamed.Load() > 0) != streaming {
				t.Errorf("there are %d different passwords, after %d streaming lists", len(passwords), d.streamed.Load())
			}
		})
	}
}

func TestTheControllerFollowsClaimsAndEndpoints(t *testing.T) {
	d := deploy(t)
	d.startController(t)
	tenant := d.consumer("first")
	tenant.Await(orders, phase, "Ready")
	tenant.Delete(credentials).OK()
	tenant.AwaitCode(credentials, http.StatusOK)

	for _, step := range [][2]string{{"Rejected", "Pending"}, {"Accepted", "Ready"}} {
		tenant.Patch(binding, strings.Replace(kit.Example(t, "provider/binding.yaml"), "Accepted", step[0], 1)).OK()
		tenant.Await(orders, phase, step[1])
	}

	tenant.Delete(binding).OK()
	tenant.AwaitCode(credentials, http.StatusNotFound)
	kit.Eventually(t, func() error {
		if d.serving.Load() > 0 {
			return errors.New("a URL without consumers is still served")
		}
		return nil
	})
	d.consumer("second").Await(orders, phase, "Ready")
}

func TestTheControllerServesEachShardWithConsumers(t *testing.T) {
	root := kit.StartRoot(t, "--token-auth-file", kit.WriteFile(t, "tokens.csv", "secret,controller,1"))
	proxy := root.AddProxy("front")
	controller := rest.CopyConfig(proxy.Admin.Config)
	controller.BearerToken = "secret"
	d := deployIn(proxy.Admin, controller)
	d.startController(t)
	d.consumerOn("root", "near").Await(orders, phase, "Ready")

	root.AddShard("alpha")
	far := d.consumerOn("alpha", "far")
	far.Await(orders, phase, "Ready")
	far.Get(credentials).Has(".data.user", base64.StdEncoding.EncodeToString([]byte("far")))
	if count := d.serving.Load(); count != 2 {
		t.Errorf("%d URLs are served", count)
	}
}
