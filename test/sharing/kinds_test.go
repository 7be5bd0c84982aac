package sharing

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestEveryBuiltInKindCanBeClaimed(t *testing.T) {
	t.Parallel()
	s, tenant := newClaimant(t), newSpace(t)
	lists, err := discovery.NewDiscoveryClientForConfigOrDie(tenant.Client.Config).ServerPreferredResources()
	kit.Must(t, err)
	var (
		asked                []claim
		answers, collections []string
	)
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		kit.Must(t, err)
		for _, resource := range list.APIResources {
			if slices.Contains(resource.Verbs, "list") && version.Group != "tenancy.kcp.io" && version.Group != "topology.kcp.io" {
				c := claimOn(version.Group, resource.Name, every)
				asked, answers = append(asked, c), append(answers, c.accepted())
				collections = append(collections,
					strings.Replace(path.Join("/apis", list.GroupVersion, resource.Name), "/apis/v1/", "/api/v1/", 1))
			}
		}
	}
	s.ask(asked...)
	s.bindIn(tenant, answers...)

	// The server writes more objects for these: a ConfigMap and an account, and a Secret and a slice.
	tenant.Post(kit.Namespaces, "{metadata: {name: later}}").OK()
	kit.ExportGadgets(tenant.Client)
	view := s.view("*")
	view.Await("/api/v1/namespaces/later/serviceaccounts", kit.Names, "default")
	view.Get("/api/v1/namespaces/later/configmaps").Has(".items[*].data",
		tenant.Get(kit.ConfigMaps+"/kube-root-ca.crt").OK().Field(".data"))
	const objects = ".items[*]" + uid
	for _, url := range collections {
		view.Await(url, objects, tenant.Get(url).OK().Field(objects))
	}

	s.answer(tenant).OK()
	s.awaitClaims(tenant)
	for _, url := range collections {
		tenant.Get(url+"?labelSelector="+s.claimLabel()).Has(kit.Names, "")
	}
}

func TestAWorkspaceCanAcceptVeryManyClaims(t *testing.T) {
	t.Parallel()
	asked, answers := []claim{onSecrets}, []string{onSecrets.accepted()}
	for i := range 150 {
		c := claimOn("example.io", fmt.Sprint("things", i), every).of(strings.Repeat("0", 64))
		asked, answers = append(asked, c), append(answers, c.accepted())
	}
	wide, narrow := newClaimant(t, asked...), newService(t, onSecrets)
	tenant := wide.consumer(answers...)
	another := strings.Replace(narrow.binding(onSecrets.accepted()), `{name: "gadgets"}`, "{generateName: b}", 1)
	for range 63 {
		tenant.Post(kit.Bindings, another).OK()
	}
	tenant.Post(kit.Bindings, another).Want(http.StatusForbidden, "64 bindings", "secrets")
	wide.answer(tenant, onSecrets.accepted()).OK()
	tenant.Post(secrets, secret("name: a")).OK()
	for _, s := range []service{wide, narrow} {
		s.view("*").Get(allSecrets).Has(kit.Names, "a")
	}
	tenant.Delete(secrets + "/a").OK()
}
