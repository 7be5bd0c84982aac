package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestRequestMetricsAreThoseOfKubernetes(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t)
	admin := server.Admin
	admin.Create(kit.ConfigMap("name: a")).OK()
	admin.Post(kit.ConfigMaps+"?dryRun=All", kit.ConfigMap("name: b")).OK()
	admin.Do(http.MethodPatch, kit.ConfigMaps+"/a?fieldManager=a", "application/apply-patch+yaml", kit.ConfigMap("name: a")).OK()
	admin.Get(kit.ConfigMaps + "/b").Want(http.StatusNotFound)
	admin.Get("/api/v1/configmaps").OK()
	admin.Get(kit.Workspaces).OK()
	admin.Get("/openapi/v3/apis").OK()
	admin.Watch(kit.ConfigMaps + "?watch=true").Next()

	// Tenants choose these words.
	for i := range 3 {
		kind := fmt.Sprint("Chosen", i)
		admin.Create(kit.CRD(kind, "Cluster", "")).OK()
		admin.Get("/apis/example.io/v1/" + strings.ToLower(kind) + "s").OK()
		for _, url := range []string{
			"/apis/chosen.io/vchosen/chosen", "/api/vchosen/configmaps", kit.ConfigMaps + "/a/chosen", "/chosen", "/apis/chosen",
		} {
			admin.Get(url).Want(http.StatusNotFound)
		}
		admin.Do("CHOSEN", kit.ConfigMaps+"?dryRun=chosen", "", "")
	}

	const configMaps = `component="apiserver",%sgroup="",resource="configmaps",scope=%q,subresource="",verb=%q,version="v1"}`
	total := func(code, dryRun, scope, verb string) string {
		return fmt.Sprintf(`apiserver_request_total{code=%q,`+configMaps, code, `dry_run="`+dryRun+`",`, scope, verb)
	}
	const listed = `apiserver_request_total{code="200",component="apiserver",dry_run="",group=%q,resource=%q,` +
		`scope="cluster",subresource="",verb="LIST",version=%q}`
	wanted := []string{
		total("201", "", "resource", "POST") + " 1", total("201", "All", "resource", "POST") + " 1",
		total("200", "", "resource", "APPLY") + " 1",
		total("404", "", "resource", "GET") + " 1", total("200", "", "cluster", "LIST") + " 1",
		fmt.Sprintf(listed, "tenancy.kcp.io", "workspaces", "v1alpha1") + " 1", fmt.Sprintf(listed, "custom", "custom", "") + " 3",
		fmt.Sprintf("apiserver_request_duration_seconds_count{"+configMaps+" 1", `dry_run="",`, "cluster", "LIST"),
		fmt.Sprintf("apiserver_request_sli_duration_seconds_count{"+configMaps+" 1", "", "resource", "POST"),
		fmt.Sprintf("apiserver_response_sizes_count{"+configMaps+" 1", "", "cluster", "LIST"),
		fmt.Sprintf("apiserver_longrunning_requests{"+configMaps+" 1", "", "namespace", "WATCH"),
		`apiserver_request_body_size_bytes_count{group="",resource="configmaps",verb="create"} 2`,
		`apiserver_current_inflight_requests{request_kind="mutating"} 0`,
		`subresource="/openapi/v3",verb="GET",version=""} 1`,
	}
	// A request is counted just after its answer.
	kit.Eventually(t, func() error {
		metrics := string(server.Master.Get("/metrics").OK().Body)
		if strings.Contains(strings.ToLower(metrics), "chosen") || strings.Contains(metrics, "example.io") {
			t.Fatalf("a tenant's word is in\n%s", metrics)
		}
		for _, line := range wanted {
			if !strings.Contains(metrics, line+"\n") {
				return fmt.Errorf("there is no %s", line)
			}
		}
		return nil
	})
}
