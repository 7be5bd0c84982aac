package terraform

import (
	"net/http"
	"path/filepath"
	"slices"
	"testing"

	"github.com/coppice-dev/coppice/coppicetest"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestTerraformExample(t *testing.T) {
	t.Parallel()
	for _, tools := range []toolchain{tofu, terraform} {
		t.Run(tools.String(), func(t *testing.T) {
			t.Parallel()
			parent := newSpace(t)
			var steps []*project
			for _, step := range []struct {
				name  string
				added int
			}{{"1-workspaces", 2}, {"2-api", 3}, {"3-objects", 1}} {
				p := tools.open(t, filepath.Join(kit.Root(), "examples", "terraform", step.name))
				p.set("kubeconfig", coppicetest.Kubeconfig(t, parent.Client.Config))
				p.set("parent", parent.Client.Config.Host)
				p.apply(step.added, 0, 0)
				steps = append(steps, p)
			}
			cafe := parent.In(parent.Path + ":cafe")
			cafe.Get("/apis/example.io/v1/namespaces/default/cakes/birthday").Has(".spec.layers", "3")
			cafe.Get(kit.CRDs).Has(kit.Names, "")
			kit.Contains(t, steps[2].run("output", "flavour"), "lemon")

			for _, p := range slices.Backward(steps) {
				p.destroy()
			}
			parent.Get(kit.Workspaces + "/cafe").Want(http.StatusNotFound)
		})
	}
}
