package bench

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// BenchmarkTree times the whole command "coppice ws tree" on 100 workspaces with 99 children each.
// The first run meets a server that has just started, so it has nothing cached.
func BenchmarkTree(b *testing.B) {
	const width = 100
	server := kit.StartProcess(b)
	for i := range width {
		name := fmt.Sprint("org", i)
		server.Admin.Post(kit.Workspaces, kit.Workspace(name, "")).OK()
		inParallel(b, width-1, func(j int) error {
			return expect(server.Admin.In("root:"+name), http.MethodPost, kit.Workspaces,
				kit.JSON(b, kit.Workspace(fmt.Sprint("team", j), "")), "Ready")
		})
	}
	server.Kill()
	server.Restart()

	for _, unit := range []string{"s/cold", "s/warm"} {
		command, start := kit.Coppice(b, "ws", "tree", "--kubeconfig", server.Kubeconfig), time.Now()
		output, err := command.Output()
		kit.Must(b, err)
		b.ReportMetric(time.Since(start).Seconds(), unit)
		if lines := strings.Count(string(output), "\n"); lines != 1+width*width {
			b.Fatalf("the tree has %d lines", lines)
		}
		b.ReportMetric((command.ProcessState.UserTime() + command.ProcessState.SystemTime()).Seconds(), "client-cpu-s")
	}
	b.ReportMetric(0, "ns/op")
}
