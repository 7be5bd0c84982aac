package bench

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// fillWorkspace gives a workspace custom objects of about 1 KiB.
func fillWorkspace(b *testing.B, c *kit.Client, objects int) {
	c.Post(kit.CRDs, kit.CRD("Thing", "Cluster", "text: {type: string}")).OK()
	inParallel(b, objects, func(i int) error {
		body := fmt.Appendf(nil, `{"apiVersion":"example.io/v1","kind":"Thing","metadata":{"name":"t%d"},"spec":{"text":%q}}`,
			i, strings.Repeat(rand.Text(), 24))
		return expect(c, http.MethodPost, "/apis/example.io/v1/things", body, "")
	})
}

// BenchmarkTransfer times the commands, from their start to their end. The move has a writer beside it, whose longest write is the pause.
func BenchmarkTransfer(b *testing.B) {
	for _, objects := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(objects), func(b *testing.B) {
			root := kit.StartRoot(b)
			alpha, shop := root.AddShard("alpha"), root.Admin.CreateChild("shop", kit.On("root"))
			fillWorkspace(b, shop, objects)
			shop.Post(kit.ConfigMaps, kit.ConfigMap("name: counter")).OK()
			b.ReportMetric(0, "ns/op")
			measure := func(name string, args ...string) {
				command := kit.Coppice(b, append(args, "--kubeconfig", root.Kubeconfig)...)
				began := time.Now()
				if output, err := command.CombinedOutput(); err != nil {
					b.Fatalf("%v: %s", err, output)
				}
				b.ReportMetric(float64(objects)/time.Since(began).Seconds(), "objects/s-"+name)
				b.ReportMetric(float64(command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024, "MiB-client-"+name)
			}
			measure("snapshot", "snapshot", "shop", "-o", filepath.Join(b.TempDir(), "snapshot"))
			measure("clone", "create", "workspace", "clone", "--from", "shop", "--location-selector", "name=root")

			var (
				moved   atomic.Bool
				writer  errgroup.Group
				longest time.Duration
			)
			writer.Go(func() (err error) {
				for n := 0; err == nil && !moved.Load(); n++ {
					began := time.Now()
					body := fmt.Appendf(nil, `{"metadata":{"name":"counter"},"data":{"n":"%d"}}`, n)
					err, longest = expect(shop, http.MethodPut, kit.ConfigMaps+"/counter", body, ""), max(longest, time.Since(began))
					time.Sleep(5 * time.Millisecond)
				}
				return err
			})
			measure("move", "move", "shop", "--to-shard", "alpha")
			moved.Store(true)
			kit.Must(b, writer.Wait())
			b.ReportMetric(float64(longest.Milliseconds()), "ms-longest-write")
			alpha.Check()
		})
	}
}

// BenchmarkDrain moves tenants that have a ConfigMap each.
func BenchmarkDrain(b *testing.B) {
	const tenants = 10_000
	root := kit.StartRoot(b)
	alpha := root.AddShard("alpha")
	inParallel(b, tenants, func(i int) error {
		name := fmt.Sprint("t", i)
		return cmp.Or(expect(root.Admin, http.MethodPost, kit.Workspaces, kit.JSON(b, kit.Workspace(name, kit.On("alpha"))), "Ready"),
			expect(root.Admin.In("root:"+name), http.MethodPost, kit.ConfigMaps, []byte(`{"metadata":{"name":"a"}}`), ""))
	})
	began := time.Now()
	kit.Contains(b, kit.NewCoppiceCommand(b, root.Kubeconfig).Run("", "drain", "alpha"), fmt.Sprint("Moved ", tenants))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(time.Since(began).Seconds(), "s/drain")
	root.Check()
	alpha.Check()
}
