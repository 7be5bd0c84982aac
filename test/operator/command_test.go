package operator

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestBadStartOfTheOperator(t *testing.T) {
	t.Parallel()
	bare := coppicetest.Kubeconfig(t, coppicetest.Start(t).Config("root"))
	down := coppicetest.Kubeconfig(t, &rest.Config{Host: fmt.Sprint("https://127.0.0.1:", kit.FreePort(t)), BearerToken: "any"})
	for flags, want := range map[string]string{
		"":                            "give --kubeconfig",
		"--kubeconfig=" + bare + ".x": "no such file",
		"--controllers=shard,nope":    `"nope" is none of`,
		"--controllers=":              "must not be empty",
		"--check-interval=0":          "1s or more",
		"--kubeconfig=" + down:        "connection refused",
		"--kubeconfig=" + bare + " --controllers=WorkspaceObject": "does not serve WorkspaceObject.operator.kcp.io: install the chart",
	} {
		output, err := kit.NewCoppiceCommand(t, os.DevNull).Try("", append([]string{"operator"}, strings.Fields(flags)...)...)
		if err == nil || !strings.Contains(output, want) || strings.Count(output, "\n") != 1 {
			t.Errorf("with %q, want a failure and one line with %q, but got %v:\n%s", flags, want, err, output)
		}
	}
}
