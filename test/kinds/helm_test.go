package kinds

import (
	"net/http"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestHelm(t *testing.T) {
	t.Parallel()
	// Helm 4 applies on the server. Helm 3 validated and merged by itself, as the second run does.
	for _, mode := range []string{"--server-side=true", "--server-side=false"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			ws := newSpace(t)
			helm := ws.command(t, "helm")
			helm.Env = append(helm.Env, "HELM_NAMESPACE=town")
			const (
				chart   = "testdata/chart"
				shop    = "/apis/example.io/v1/namespaces/town/shops/corner"
				auditor = "/apis/rbac.authorization.k8s.io/v1/namespaces/town/roles/auditor"
				town    = kit.Namespaces + "/town"
			)

			helm.Run("", "install", "corner", chart, "--create-namespace", "--wait", mode)
			ws.Get(shop).Has(".spec.shelves", "1")

			helm.Run("", "upgrade", "corner", chart, "--set", "shelves=4,audited=true", "--wait", mode)
			ws.Get(shop).Has(".spec.shelves", "4")
			ws.Get(auditor).OK()
			ws.Get(town+"/configmaps/opening").Has(".data.revision", "2")

			refusal, _ := helm.Try("", "upgrade", "corner", chart, "--set", "shelves=11,audited=true", mode)
			kit.Contains(t, refusal, "UPGRADE FAILED", "less than or equal to 10")

			helm.Run("", "rollback", "corner", "1", "--wait", mode)
			ws.Get(shop).Has(".spec.shelves", "1")
			kit.Contains(t, helm.Run("", "history", "corner"), "Rollback to 1")

			helm.Run("", "uninstall", "corner", "--wait", "--cascade", "foreground")
			ws.Get(shop).Want(http.StatusNotFound)
			ws.Get(town+"/secrets").Has(kit.Names, "")
		})
	}
}
