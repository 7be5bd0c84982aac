package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// BenchmarkShards has a root shard, another shard and a proxy, each in its own process.
func BenchmarkShards(b *testing.B) {
	root := kit.StartRoot(b)
	alpha, admin := root.AddShard("alpha"), root.AddProxy("front").Admin
	reportMedian(b, "ms/workspace-on-another-shard", samples, func(name string) {
		admin.Post(kit.Workspaces, kit.Workspace(name, kit.On("alpha"))).OK()
		admin.In("root:"+name).Post(kit.ConfigMaps, kit.ConfigMap("name: a")).OK()
	})

	// The two routes take turns, so that both meet the same noise.
	const gets = 5001
	ws := admin.In("root:s0")
	account := rest.CopyConfig(ws.Config)
	account.BearerToken = ws.Post("/api/v1/namespaces/default/serviceaccounts/default/token", "{}").OK().Field(".status.token")
	ws.Post("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
		"{metadata: {name: reader}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: "+
			"ServiceAccount, namespace: default, name: default}]}").OK()
	for who, proxied := range map[string]*kit.Client{"user": ws, "account": kit.NewClient(b, account)} {
		var times [2][]time.Duration
		routes := []*kit.Client{proxied.Through(alpha), proxied}
		for range gets {
			for i, client := range routes {
				start := time.Now()
				client.Get(kit.ConfigMaps + "/a").OK()
				times[i] = append(times[i], time.Since(start))
			}
		}
		slices.Sort(times[0])
		slices.Sort(times[1])
		b.ReportMetric(float64(times[1][gets/2]-times[0][gets/2])/float64(time.Millisecond), fmt.Sprintf("ms/added-by-proxy-for-%s", who))
	}
}
