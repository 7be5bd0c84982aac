// Package monitoring tests the alerts, the dashboard and the log, with promtool, Helm and real servers.
package monitoring

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	os.Exit(m.Run())
}

var chart = filepath.Join(kit.Root(), "deploy", "chart")

func TestAlertsFire(t *testing.T) {
	t.Parallel()
	kit.NewSystemCommand(t, "promtool").Run("", "test", "rules", filepath.Join("testdata", "alerts_test.yaml"))
}

func TestTheChartInstallsRulesAndADashboardOfMetricsThatExist(t *testing.T) {
	t.Parallel()
	render := func(values string) string {
		return kit.NewCommand(t, "helm", "").Run("", "template", "coppice", chart, "-s", "templates/monitoring.yaml", "--set", values)
	}
	var installed struct {
		Metadata metav1.ObjectMeta
		Spec     json.RawMessage
		Data     map[string]string
	}
	kit.Must(t, yaml.Unmarshal([]byte(render("monitoring.rules=true,monitoring.labels.release=mine")), &installed))
	kit.Must(t, yaml.Unmarshal([]byte(render("monitoring.dashboard=true")), &installed))
	if labels := installed.Metadata.Labels; labels["release"] != "mine" || labels["grafana_dashboard"] != "1" {
		t.Errorf("the labels are %v", labels)
	}
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	kit.Must(t, json.Unmarshal([]byte(installed.Data["coppice.json"]), &dashboard))
	queries := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			queries += fmt.Sprintf("  - {record: panel%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	kit.NewSystemCommand(t, "promtool").Run("", "check", "rules",
		kit.WriteFile(t, "rules.yaml", string(installed.Spec)), kit.WriteFile(t, "queries.yaml", queries))

	root := kit.StartRoot(t, kit.Users(t, "alice"))
	alpha, proxy := root.AddShard("alpha"), root.AddProxy("front")
	far := proxy.Admin.CreateChild("far", kit.On("alpha"))
	alpha.Kill()
	far.Get(kit.ConfigMaps).Want(http.StatusServiceUnavailable)
	root.Admin.Post(kit.Workspaces, kit.Workspace("waiting", kit.On("alpha"))).OK()
	ofProxy := proxy.Admin.At("").Get("/metrics").OK()
	if ofProxy.Figure(`coppice_proxy_requests_total{code="503"}`) != 1 ||
		ofProxy.Figure(`coppice_shard_unreachable_total{shard="alpha"}`) < 1 {
		t.Errorf("the proxy has not counted the outage:\n%s", ofProxy.Body)
	}
	root.Home("alice").Through(proxy).At("").Get("/metrics").Want(http.StatusForbidden)
	served := string(ofProxy.Body) + string(root.Master.Get("/metrics").OK().Body)
	used := regexp.MustCompile(`\b(coppice|apiserver|process)_\w+`).FindAllString(string(installed.Spec)+queries, -1)
	if len(used) < 30 {
		t.Fatalf("found only %v", used)
	}
	for _, name := range used {
		if !regexp.MustCompile(`(?m)^` + name + `[ {]`).MatchString(served) {
			t.Errorf("no member serves %s", name)
		}
	}
}

func TestTheLogCanBeJSON(t *testing.T) {
	t.Parallel()
	server := kit.StartProcess(t, "--logging-format=json", "-v=4", "--workspace-max-objects=15", kit.Users(t, "alice"))
	home := server.Home("alice")
	for i := range 40 {
		home.Post(kit.ConfigMaps, kit.ConfigMap(fmt.Sprint("name: c", i)))
	}
	kit.Must(t, server.Stop(syscall.SIGTERM))
	refusals := 0
	for line := range strings.Lines(server.Log()) {
		var entry struct {
			Time                      time.Time
			Level, Caller, Msg, Limit string
		}
		if err := json.Unmarshal([]byte(line), &entry); err != nil || entry.Time.IsZero() || !strings.Contains(entry.Caller, ".go:") ||
			!slices.Contains([]string{"INFO", "WARN", "ERROR"}, entry.Level) {
			t.Errorf("%q is no whole entry: %v", line, err)
		}
		if entry.Level == "ERROR" && entry.Limit == "objects" && strings.HasPrefix(entry.Caller, "enforce.go") {
			refusals++
		}
	}
	if refusals == 0 || refusals > 20 {
		t.Errorf("%d refusals are logged, want only the first few", refusals)
	}
}
