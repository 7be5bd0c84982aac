package bench

import (
	"flag"
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	access "github.com/coppice-dev/coppice/apis/access/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

var enterable = flag.Int("workspaces", 100000, "among how many workspaces BenchmarkFindingWorkspaces looks")

// BenchmarkFindingWorkspaces times the whole command "coppice workspaces" for a user with 20 workspaces, and the pages that a console
// asks for. The first figure meets a server that has just started, so it has nothing cached.
func BenchmarkFindingWorkspaces(b *testing.B) {
	const hers = 20
	server := kit.StartProcess(b, kit.Users(b, "ann"))
	addOrganisations(b, server.Admin, 0, *enterable)
	inParallel(b, *enterable, func(i int) error { return createWorkspace(server.Admin, tenantPath(i)) })
	for i := range hers {
		server.Admin.In(tenantPath(i**enterable/hers)).Post("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
			`{metadata: {name: ann}, roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: User, name: ann}]}`).OK()
	}
	server.Kill()
	server.Restart()

	command := func(string) {
		output, err := kit.Coppice(b, "workspaces", "--kubeconfig", server.Kubeconfig, "--token", "token-of-ann").Output()
		kit.Must(b, err)
		if lines := strings.Count(string(output), "\n"); lines != hers+2 { // with the heading and root
			b.Fatalf("the list has %d lines", lines)
		}
	}
	reportMedian(b, "ms/cold-command", 1, command)
	reportMedian(b, "ms/command", 11, command)

	config := rest.CopyConfig(server.Admin.At("").Config)
	config.BearerToken = "token-of-ann"
	ann, admin, last := kit.NewClient(b, config), server.Admin.At(""), tenantName(*enterable-1)
	for _, page := range []struct {
		unit        string
		caller      *kit.Client
		query, want string
	}{
		{"ms/her-list", ann, "", tenantPath(0)},
		{"ms/admin-page", admin, "", tenantPath(0)},
		{"ms/admin-children", admin, "prefix=root:&shallow=true", organisationName(0)},
		{"ms/admin-search", admin, "search=" + last, last},
		{"ms/creator-page", admin, "user=kcp-admin", tenantPath(0)},
	} {
		reportMedian(b, page.unit, 11, func(string) {
			kit.Must(b, expect(page.caller, http.MethodGet, access.WorkspacesPath+"?"+page.query, nil, page.want))
		})
	}
}
