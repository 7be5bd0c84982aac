package workloads

import (
	"net/http"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func testView(t *testing.T, w *world) {
	f := w.newFleet(t)
	west := f.addTarget("west")
	theirs := f.newTenant("root")
	theirs.run("theirs", "", "")
	f.coppice.Run("", "workload", "cordon", "west")
	east := f.addTarget("east")
	mine, unplaced := f.newTenant("root", "--namespace-selector", "!local"), f.newWorkspace("root")
	mine.Post(kit.Namespaces, `{metadata: {name: local, labels: {local: "true"}}}`).OK()
	local := func(path string) string { return strings.Replace(path, "/default/", "/local/", 1) }
	const pulls = "imagePullSecrets: [{name: named}]"
	mine.Post(local(deployments), kit.Deployment("local", image, "", pulls)).OK()
	mine.Post(local(secrets), secret("named", "MQ==")).OK()
	mine.Post(secrets, secret("other", "MQ==")).OK()
	mine.Post("/api/v1/namespaces/default/events", "{metadata: {name: private}, involvedObject: {namespace: default}}").OK()
	web := mine.run("web", "", pulls)

	base := f.Get(east.url).Field(".status.virtualWorkspaces[0].syncerURL") + "/clusters/"
	view := func(cluster string) *kit.Client { return east.account.AtURL(base + cluster) }
	events := view("*").Watch("/api/v1/secrets?watch=true")
	theirs.Post(secrets, secret("named", "MQ==")).OK()
	mine.Patch(secrets+"/other", secret("other", "Mg==")).OK()
	mine.Post(secrets, secret("named", "Mw==")).OK()
	if got := events.Next().Field(".data.password"); got != "Mw==" {
		t.Errorf("the view's watch has shown the password %s", got)
	}
	east.cluster.Await(east.place(mine, secrets+"/named"), ".data.password", "Mw==")
	for resource, want := range map[string]string{
		kit.Namespaces: "default", "/apis/apps/v1/deployments": "web", "/api/v1/secrets": "named", "/api/v1/configmaps": "",
	} {
		view("*").Get(resource).Has(kit.Names, want)
		view(mine.id).Get(resource).Has(kit.Names, want)
	}
	for _, hidden := range []string{
		secrets + "/other", local(secrets + "/named"), local(deployments + "/local"), kit.Namespaces + "/local",
		"/api/v1/namespaces/default/events/private",
	} {
		view(mine.id).Get(hidden).Want(http.StatusNotFound)
	}
	// Another target's workspace, one with nothing placed and one that does not exist look the same.
	for _, id := range []string{theirs.id, unplaced.id, mine.id[:3] + "0000000000000"} {
		view(id).Get(deployments+"/theirs").Want(http.StatusNotFound, `deployments.apps "theirs" not found`)
		view(id).Get(deployments).Want(http.StatusForbidden, "not placed")
		view(id).Patch(deployments+"/theirs/status", "{status: {replicas: 9}}").Want(http.StatusForbidden, "not placed")
		view(id).Post("/api/v1/namespaces/default/events", "{metadata: {name: a}}").Want(http.StatusForbidden, "not placed")
	}

	in := view(mine.id)
	for _, closed := range []string{"/api/v1/serviceaccounts", kit.Bindings, kit.Placements, kit.LogicalCluster} {
		in.Get(closed).Want(http.StatusForbidden, "does not sync")
	}
	in.Patch(web, "{spec: {template: {spec: {imagePullSecrets: [{name: other}]}}}}").Want(http.StatusForbidden, "only its own finalizer")
	in.Patch(web, "{metadata: {finalizers: [example.com/forever]}}").Want(http.StatusForbidden, "only its own finalizer")
	in.Patch(namespace, "{metadata: {labels: {a: b}}}").Want(http.StatusForbidden, "only its own finalizer")
	in.Patch(web+"/scale", "{spec: {replicas: 0}}").Want(http.StatusNotFound)
	in.Put(namespace+"/finalize", "{metadata: {name: default}}").Want(http.StatusNotFound)
	in.Patch(secrets+"/named", secret("named", "NA==")).Want(http.StatusForbidden, "verb patch")
	in.Delete(web).Want(http.StatusForbidden, "verb delete")
	in.Do(http.MethodPatch, deployments+"/new?fieldManager=a", "application/apply-patch+yaml",
		kit.Deployment("new", image, "", "imagePullSecrets: [{name: other}]")).Want(http.StatusForbidden)

	// The verb is for one target, and the account can do nothing else.
	west.account.AtURL(base+"*").Get(kit.Namespaces).Want(http.StatusForbidden, "verb sync")
	east.account.In(mine.id).Get(secrets).Want(http.StatusForbidden)
	east.account.Patch(east.url, "{spec: {allow: {nodePorts: true}}}").Want(http.StatusForbidden)
	east.account.At("/services/apiexport/" + f.path + "/kubernetes/clusters/*").Get("/apis/apps/v1/deployments").Want(http.StatusForbidden)

	// A fresh token works at once, through the proxy and on a shard that has never heard of the target.
	config := rest.CopyConfig(east.account.Config)
	config.BearerToken = f.Post(namespace+"/serviceaccounts/coppice-agent-east/token", "{}").OK().Field(".status.token")
	fresh, second := kit.NewClient(t, config), f.In("root").Get(kit.Shards+"/second").Field(".spec.baseURL")
	fresh.Get(east.url).OK()
	fresh.AtURL(second+"/services/syncer/"+f.path+"/east/clusters/*").Get("/apis/apps/v1/deployments").Has(kit.Names, "")
	fresh.At("/services/syncer/" + f.path + "/east/clusters/" + mine.id).Get(web).OK()

	mine.Patch(web, "{spec: {template: {spec: {imagePullSecrets: null}}}}").OK()
	in.Get(secrets + "/named").Want(http.StatusNotFound)
	east.cluster.AwaitCode(east.place(mine, secrets+"/named"), http.StatusNotFound)
}

func testConfinement(t *testing.T, w *world) {
	f := w.newFleet(t)
	east := f.addTarget("east", "--quota", "pods=7")
	n := f.newTenant("root")
	const level = "pod-security.kubernetes.io/enforce"
	n.Patch(namespace, "{metadata: {labels: {"+level+": privileged, workload.kcp.io/reaches-tenants: 'true'}}}").OK()
	web := n.run("web", "", "serviceAccountName: admin, automountServiceAccountToken: true")
	get := func(original string) *kit.Response { return east.cluster.Get(east.place(n, original)) }
	get(namespace).Has(kit.Label(level), "restricted").Has(kit.Label("workload.kcp.io/reaches-tenants"), "")
	get(namespace+"/pods").Has(".items[*].spec.serviceAccountName", "default").Has(".items[*].spec.volumes", "")
	get(namespace+"/resourcequotas/coppice-tenant").Has(".spec.hard.pods", "7")
	policy := east.place(n, "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies/coppice-tenant")
	const caller = `.spec.ingress[0].from[0].namespaceSelector.matchLabels.syncagent\.kcp\.io/remote-object-cluster`
	east.cluster.Get(policy).Has(".spec.policyTypes[*]", "Ingress Egress").Has(caller, n.id)

	// Drift is undone.
	east.cluster.Delete(policy).OK()
	east.cluster.Await(policy, caller, n.id)
	east.cluster.Patch(east.place(n, web), "{spec: {replicas: 5}}").OK()
	east.cluster.Await(east.place(n, web), ".spec.replicas", "1")

	n.Post(deployments, kit.Deployment("host", image, "", "hostNetwork: true")).OK()
	n.awaitWarning("host", "violates PodSecurity")
	const ingresses = "/apis/networking.k8s.io/v1/namespaces/default/ingresses"
	wishes := []struct{ resource, name, manifest string }{
		{services, "nodeports", service("nodeports", "type: NodePort")},
		{services, "externalips", service("externalips", "externalIPs: [198.51.100.1]")},
		{ingresses, "ingresshosts", "{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: ingresshosts}, " +
			"spec: {rules: [{host: a." + n.id + ".example.com}]}}"},
		{deployments, "hostpaths", kit.Deployment("hostpaths", image, "", "volumes: [{name: a, hostPath: {path: /data}}]")},
	}
	for _, wish := range wishes {
		n.Post(wish.resource, wish.manifest).OK()
		n.awaitWarning(wish.name, "NotAllowed", "the provider's consent")
		get(wish.resource + "/" + wish.name).Want(http.StatusNotFound)
	}
	east.cluster.Patch(east.place(n, namespace), "{metadata: {labels: {"+level+": privileged}}}").OK()
	f.Patch(east.url, `{spec: {allow: {nodePorts: true, externalIPs: [198.51.100.0/24], ingressHosts: ["*.{workspace}.example.com"],
  hostPaths: [/data]}}}`).OK()
	for _, wish := range wishes {
		east.cluster.AwaitCode(east.place(n, wish.resource+"/"+wish.name), http.StatusOK)
	}
	n.Await(deployments+"/hostpaths", available, "1")
	n.Await(services+"/nodeports", ".status.ports[0].nodePort", get(services+"/nodeports").Field(".spec.ports[0].nodePort"))
}
