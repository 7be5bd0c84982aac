package cli

import (
	"encoding/json"
	"os"
	"os/exec"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

// TestRealCRDs takes large CRDs from the modules that ship them through export, bind and one object each.
func TestRealCRDs(t *testing.T) {
	t.Parallel()
	for name, module := range map[string]struct{ version, sum string }{
		"gateway-api":  {"sigs.k8s.io/gateway-api@v1.6.3", "h1:lKpJa5bGlraC/QeACvCpsHLdmO6y0iKfzVl6gzaFEYc="},
		"cert-manager": {"github.com/cert-manager/cert-manager@v1.21.3", "h1:s5xNJPfWSiBWLAxMmXw8runfcXMVVWM4kcMpZ1OODbY="},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			download := exec.CommandContext(t.Context(), "go", "mod", "download", "-json", module.version)
			download.Dir, download.Stderr = t.TempDir(), os.Stderr // outside our module, whose go.sum would change
			output, err := download.Output()
			if err != nil {
				t.Fatalf("cannot download %s: %v\n%s", module.version, err, output)
			}
			var got struct{ Dir, Sum string }
			kit.Must(t, json.Unmarshal(output, &got))
			if got.Sum != module.sum {
				t.Fatalf("%s has the checksum %s", module.version, got.Sum)
			}
			runScript(t, "testdata/real/"+name+".txtar", map[string]string{"MODULE": got.Dir})
		})
	}
}
