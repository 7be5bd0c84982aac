package kinds

import (
	"net/http"
	"testing"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestDeletingANamespaceEmptiesOnlyIt(t *testing.T) {
	t.Parallel()
	c := spaceWithAllFamilies(t).Client
	const box = kit.Namespaces + "/box"
	in := func(namespace string) []family {
		return []family{
			{"v1", "ConfigMap", "/api/v1/namespaces/" + namespace + "/configmaps"},
			{"coordination.k8s.io/v1", "Lease", "/apis/coordination.k8s.io/v1/namespaces/" + namespace + "/leases"},
			{"example.io/v1", "Widget", "/apis/example.io/v1/namespaces/" + namespace + "/widgets"},
			{"example.io/v1", "Gadget", "/apis/example.io/v1/namespaces/" + namespace + "/gadgets"},
		}
	}
	content := map[string][]node{}
	for _, namespace := range []string{"box", "box2"} {
		c.Post(kit.Namespaces, `{metadata: {name: `+namespace+`}}`).OK()
		for _, f := range in(namespace) {
			content[namespace] = append(content[namespace], f.create(c, "item"))
		}
	}
	c.Post(box+"/events", `{metadata: {name: item}, involvedObject: {namespace: box}}`).OK()
	blocker := in("box")[2].create(c, "blocker", held)

	c.Delete(box).Has(".status.phase", "Terminating")
	c.Post(box+"/configmaps", kit.ConfigMap("name: late")).Want(http.StatusForbidden, "because it is being terminated")
	c.Await(box, kit.Condition("NamespaceContentRemaining", "message"),
		"Some resources are remaining: widgets.example.io has 1 resource instances").
		Has(kit.Condition("NamespaceFinalizersRemaining", "message"),
			"Some content in the namespace has finalizers remaining: example.io/hold in 1 resource instances")
	c.Put(box+"/finalize", `{metadata: {name: box}, spec: {finalizers: []}}`).Want(http.StatusConflict, "would be stranded")
	blocker.release()
	c.AwaitCode(box, http.StatusNotFound)

	c.Post(kit.Namespaces, `{metadata: {name: box}}`).OK()
	c.Get(box+"/events").Has(kit.Names, "")
	for i := range content["box"] {
		c.Get(content["box"][i].path()).Want(http.StatusNotFound)
		content["box2"][i].wantAlive()
	}
}

func TestEveryNamespaceKeepsTheRootCA(t *testing.T) {
	t.Parallel()
	ws := newSpace(t)
	ws.Post(kit.Namespaces, `{metadata: {name: fresh}}`).OK()
	for _, namespace := range []string{"default", "fresh"} {
		url := kit.Namespaces + "/" + namespace + "/configmaps/kube-root-ca.crt"
		authority := string(ws.Client.Config.CAData)
		ws.Get(url).Has(`.data.ca\.crt`, authority)
		ws.Delete(url).OK()
		ws.Await(url, `.data.ca\.crt`, authority)
	}
}
