// Package cli runs the command line as a user does, against a real server.
package cli

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// TestMain puts this binary on the PATH as coppice.
func TestMain(m *testing.M) {
	testscript.Main(withServer{m}, map[string]func(){
		"coppice": func() { os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr)) },
	})
}

type withServer struct{ m *testing.M }

func (w withServer) Run() int {
	return kit.WithEngine(func(flags ...string) int { return coppicetest.Run(w.m, flags...) })
}

// TestScenarios runs each script in testdata in a workspace of its own. A script has these variables:
//
//	$WS, $ID     the workspace's path and id
//	$KUBECONFIG  kcp-admin in it
//	$ANN         a kubeconfig for ann, who has no rights yet
//	$MASTER      a kubeconfig for system:masters
//	$SERVER      the server's URL
//	$SHARD       the URL of the workspace's shard, which alone knows $MASTER
//	$EXAMPLES    the directory examples
func TestScenarios(t *testing.T) {
	t.Parallel()
	scripts, err := filepath.Glob("testdata/*.txtar")
	kit.Must(t, err)
	if len(scripts) == 0 {
		t.Fatal("there are no scripts")
	}
	for _, script := range scripts {
		t.Run(strings.TrimSuffix(filepath.Base(script), ".txtar"), func(t *testing.T) {
			t.Parallel()
			runScript(t, script, nil)
		})
	}
}

func runScript(t *testing.T, script string, more map[string]string) {
	text, err := os.ReadFile(script)
	kit.Must(t, err)
	path := os.Getenv("PATH")
	if strings.Contains(string(text), "kubectl ") {
		path = filepath.Dir(kit.Program(t, "kubectl")) + string(filepath.ListSeparator) + path
	}
	server := coppicetest.Shared(t)
	ws := server.Workspace(t)
	variables := map[string]string{
		"PATH": path, "HOME": t.TempDir(), "WS": ws.Path, "ID": ws.ID, "SERVER": server.URL(),
		"EXAMPLES":   filepath.Join(kit.Root(), "examples"),
		"KUBECONFIG": coppicetest.Kubeconfig(t, ws.Config()),
		"ANN":        coppicetest.Kubeconfig(t, server.UserConfig(t, ws.Path, "ann")),
		"SHARD":      server.MasterConfig("").Host,
		"MASTER":     coppicetest.Kubeconfig(t, server.MasterConfig(ws.Path)),
	}
	maps.Copy(variables, more)
	testscript.Run(t, testscript.Params{
		Files: []string{script}, RequireUniqueNames: true,
		Setup: func(env *testscript.Env) error {
			for name, value := range variables {
				env.Setenv(name, value)
			}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"fails": fails, "replace": replace, "eventually": eventually, "capture": capture,
		},
	})
}

// fails PATTERN COMMAND... demands that the command prints no result, and ends with one line of error that matches.
func fails(ts *testscript.TestScript, _ bool, args []string) {
	if ts.Exec(args[1], args[2:]...) == nil {
		ts.Fatalf("the command succeeded")
	}
	if stdout := ts.ReadFile("stdout"); stdout != "" {
		ts.Fatalf("the command printed a result")
	}
	lines := strings.Split(strings.TrimSuffix(ts.ReadFile("stderr"), "\n"), "\n")
	if last := lines[len(lines)-1]; !strings.HasPrefix(last, "coppice: ") || !regexp.MustCompile(args[0]).MatchString(last) {
		ts.Fatalf("the last line of stderr is no error that matches %s", args[0])
	}
}

// capture NAME sets a variable to the last command's stdout.
func capture(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
}

// replace FROM TO OLD NEW copies a file, with a piece of text replaced.
func replace(ts *testscript.TestScript, _ bool, args []string) {
	text := ts.ReadFile(args[0])
	if !strings.Contains(text, args[2]) {
		ts.Fatalf("%s does not contain %s", args[0], args[2])
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[1]), []byte(strings.ReplaceAll(text, args[2], args[3])), 0o600))
}

// eventually PATTERN COMMAND... repeats a command until its stdout or stderr matches.
func eventually(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(wait.PollUntilContextTimeout(context.Background(), 50*time.Millisecond,
		time.Minute, true, func(context.Context) (bool, error) {
			_ = ts.Exec(args[1], args[2:]...) // what it prints decides
			return regexp.MatchString(args[0], ts.ReadFile("stdout")+ts.ReadFile("stderr"))
		}))
}
