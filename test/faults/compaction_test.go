package faults

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// After a start, the first write to a workspace adds up its objects, in several reads at one revision.
func TestAWriteOvertakenByCompactionCanBeRepeated(t *testing.T) {
	t.Parallel()
	var overtake atomic.Bool
	etcd := kit.Etcd(t,
		grpc.ChainUnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			read, _ := request.(*etcdserverpb.RangeRequest)
			if read.GetRevision() > 0 && strings.Contains(string(read.GetKey()), "/configmaps/") && overtake.Load() {
				return nil, rpctypes.ErrGRPCCompacted
			}
			return handle(ctx, request)
		}))
	server := kit.StartProcess(t, "--etcd-servers", etcd)
	id := server.Admin.Post(kit.Workspaces, kit.Workspace("w", "")).OK().Field(".spec.cluster")
	for i := range 40 {
		server.Admin.In(id).Post(kit.ConfigMaps, kit.ConfigMap(fmt.Sprint("name: c", i))).OK()
	}
	server.Kill()
	overtake.Store(true)
	server.Restart()

	create := func() *kit.Response { return server.Admin.In(id).Post(kit.ConfigMaps, kit.ConfigMap("name: late")) }
	if answer := create().Want(http.StatusServiceUnavailable, "try again"); answer.Header.Get("Retry-After") == "" {
		t.Errorf("no Retry-After with %s", answer)
	}
	overtake.Store(false)
	create().OK()
	server.Check()
}
