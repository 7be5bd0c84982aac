package durability

import (
	"net/http"
	"regexp"
	"syscall"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/app/testkit/kvtest"
)

func TestWorkspacesOfFormat1GetTheirTenant(t *testing.T) {
	t.Parallel()
	const annotation = "internal.tenancy.kcp.io/tenant"
	address := kit.Etcd(t)
	server := kit.StartProcess(t, "--etcd-servers", address, kit.Users(t, "ann"))
	home := server.Home("ann")
	tenant := home.Get(kit.LogicalCluster).OK().Field(kit.Annotation("kcp.io/cluster"))
	send(home.CreateChild("a", "").CreateChild("b", ""), http.MethodPost, kit.ConfigMaps, bulky("large", "x", 900<<10)).OK()
	awaitRest(t, server.Master)
	all := download(t, server.Master)
	kit.Must(t, server.Stop(syscall.SIGTERM))

	// Format 1 has neither the annotation, nor its index, nor the mark that they have been added.
	etcd, named := kvtest.Client(t, address), regexp.MustCompile(`"`+annotation+`":"\w+",`)
	stripped := 0
	for _, key := range keysBelow(all, "o/core.kcp.io/logicalclusters/") {
		stripped += len(named.FindAllString(all[key], -1))
		_, err := etcd.Put(t.Context(), "/coppice/"+string(key), named.ReplaceAllString(all[key], ""))
		kit.Must(t, err)
	}
	for _, prefix := range []string{"i/tenant/", "m/tenants"} {
		_, err := etcd.Delete(t.Context(), "/coppice/"+prefix, clientv3.WithPrefix())
		kit.Must(t, err)
	}
	if stripped != 2 {
		t.Fatalf("%d workspaces named a tenant", stripped)
	}

	server.Restart("--workspace-max-bytes=1Mi")
	home = server.Home("ann")
	home.In("user:ann:a:b").Await(kit.LogicalCluster, kit.Annotation(annotation), tenant)
	send(home, http.MethodPost, kit.ConfigMaps, bulky("more", "x", 200<<10)).Want(http.StatusForbidden, "tenant's limit of 1Mi")
	server.Check()
}
