package connect

import (
	"fmt"
	"net/http"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/internal/app/agent/rights"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

func toCopy(resource string) rights.Need {
	return rights.Need{Resource: schema.ParseGroupResource(resource), Verbs: []string{"get", "list", "watch", "create", "patch", "delete"}}
}

var configMaps, secrets = toCopy("configmaps"), toCopy("secrets")

func (i *installed) manager() *rights.Manager {
	i.t.Helper()
	manager, err := rights.New(i.agent.Config, i.name, i.namespace)
	kit.Must(i.t, err)
	return manager
}

func (i *installed) role(suffix string) string {
	return rbac + "/clusterroles/coppice-agent:" + i.name + ":" + suffix
}

func (i *installed) usedBy() string { return v1alpha1.UserPrefix(i.name) + "kind: used" }

func wantMissing(t *testing.T, err error, texts ...string) {
	t.Helper()
	if fault.ReasonOf(err, "") != rights.MissingRights {
		t.Fatalf("want missing rights, got %v", err)
	}
	kit.Contains(t, err.Error(), texts...)
}

func testGrant(t *testing.T, cluster *rest.Config) {
	i, ctx := install(t, cluster, "granting"), t.Context()
	manager := i.manager()
	status := rights.Need{Resource: schema.ParseGroupResource("gadgets.example.io"), Subresource: "status", Verbs: []string{"patch"}}
	needs := []rights.Need{configMaps, secrets, status}
	closed := []rights.Need{toCopy("namespaces"), toCopy("roles.rbac.authorization.k8s.io"), toCopy("*")}
	wantMissing(t, manager.Check(ctx, needs), "delete on configmaps", "patch on gadgets.example.io/status")
	kit.Must(t, manager.Grant(ctx, append(closed, needs...)))
	kit.Must(t, manager.Check(ctx, needs))
	for _, need := range closed {
		wantMissing(t, manager.Check(ctx, []rights.Need{need}), need.Resource.String(), "admission policy")
	}

	i.agent.Post(kit.Namespaces, "{metadata: {name: granted, labels: {"+i.usedBy()+"}}}").OK()
	i.agent.Get(kit.Namespaces + "/granted/secrets").Want(http.StatusForbidden)
	kit.Must(t, manager.AllowSecrets(ctx, "granted"))
	i.agent.AwaitCode(kit.Namespaces+"/granted/secrets", http.StatusOK)
	i.agent.Get("/api/v1/secrets").Want(http.StatusForbidden)

	// Neither the manifest nor a restart changes the roles.
	i.kubectl.Run("", "apply", "-f", i.manifest)
	requests := countRequests(i.agent.Config)
	manager = i.manager()
	writes := requests.writes.Load()
	kit.Must(t, manager.Grant(ctx, []rights.Need{status, secrets, configMaps, configMaps}))
	kit.Must(t, manager.AllowSecrets(ctx, "granted"))
	if requests.writes.Load() != writes {
		t.Error("rights that were there have been written again")
	}

	kit.Must(t, manager.Grant(ctx, nil))
	i.agent.AwaitCode(kit.ConfigMaps, http.StatusForbidden)
	i.agent.AwaitCode(kit.Namespaces+"/granted/secrets", http.StatusForbidden)
}

func testUnmanaged(t *testing.T, cluster *rest.Config) {
	needs := []rights.Need{secrets, toCopy("nodes")}
	manager, err := rights.New(cluster, "unmanaged", "default")
	kit.Must(t, err)
	kit.Must(t, manager.Grant(t.Context(), needs))
	kit.Must(t, manager.AllowSecrets(t.Context(), "default"))
	kit.Must(t, manager.Check(t.Context(), needs))
	kit.NewClient(t, cluster).Get(rbac+"/namespaces/default/rolebindings").OK().Has(kit.Names, "")

	nobody := rest.CopyConfig(cluster)
	nobody.Impersonate.UserName = "nobody"
	manager, err = rights.New(nobody, "unmanaged", "default")
	kit.Must(t, err)
	wantMissing(t, manager.Check(t.Context(), needs), "on secrets", "on nodes")
}

// confined is an agent that has granted itself some kinds, and has these namespaces around it:
// tenant is a tenant's, shared is the admin's and labelled for the agent, and foreign is neither.
type confined struct{ *installed }

const (
	enforce = "pod-security.kubernetes.io/enforce"
	classes = "/apis/networking.k8s.io/v1/ingressclasses"
)

func testPolicy(t *testing.T, cluster *rest.Config) {
	c := confined{install(t, cluster, "confined")}
	manager := c.manager()
	kit.Must(t, manager.Grant(t.Context(), []rights.Need{
		configMaps, secrets, toCopy("ingressclasses.networking.k8s.io"), toCopy("deployments.apps"), toCopy("leases.coordination.k8s.io"),
	}))
	c.admin.Post(kit.Namespaces, "{metadata: {name: foreign, labels: {"+v1alpha1.UserPrefix("other")+"kind: used}}}").OK()
	c.admin.Post(kit.Namespaces, "{metadata: {name: shared, labels: {"+c.usedBy()+"}}}").OK()
	c.agent.Post(kit.Namespaces,
		fmt.Sprintf("{metadata: {name: tenant, labels: {%s, %s: id, %s: baseline}}}", c.usedBy(), v1alpha1.ClusterLabel, enforce)).OK()
	kit.Must(t, manager.AllowSecrets(t.Context(), "tenant"))
	c.agent.AwaitCode(kit.Namespaces+"/tenant/secrets", http.StatusOK)

	c.checkNamespaced()
	c.checkOwnNamespace()
	c.checkClusterScoped()
	c.checkBindings()
	c.checkRoles()
	c.checkNamespaces()
}

func denied(response *kit.Response, reason string) {
	response.Want(http.StatusUnprocessableEntity, "ValidatingAdmissionPolicy", reason)
}

func (c confined) checkNamespaced() {
	for _, namespace := range []string{"tenant", "shared"} {
		collection := kit.Namespaces + "/" + namespace + "/configmaps"
		c.agent.Post(collection, "{metadata: {generateName: a}}").OK()
		c.agent.Post(collection, kit.ConfigMap("name: a")).OK()
		c.agent.Patch(collection+"/a", "{data: {a: b}}").OK()
		c.agent.Delete(collection + "/a").OK()
	}
	for _, namespace := range []string{"foreign", "kube-system"} {
		collection := kit.Namespaces + "/" + namespace + "/configmaps"
		c.admin.Post(collection, kit.ConfigMap("name: theirs")).OK()
		denied(c.agent.Post(collection, kit.ConfigMap("name: a")), "only in namespaces with a label")
		denied(c.agent.Patch(collection+"/theirs", "{data: {a: b}}"), "only in namespaces with a label")
		denied(c.agent.Delete(collection+"/theirs"), "only in namespaces with a label")
		c.agent.Get(kit.Namespaces + "/" + namespace + "/secrets").Want(http.StatusForbidden)
	}

	c.agent.Post(kit.Namespaces+"/tenant/secrets", "{metadata: {name: a}}").OK()
	denied(c.agent.Post(kit.Namespaces+"/tenant/secrets", tokenSecret("b")), "token Secrets")

	const deployment = `{metadata: {name: a}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}}}`
	c.agent.Post("/apis/apps/v1/namespaces/tenant/deployments", deployment).OK()
	denied(c.agent.Post("/apis/apps/v1/namespaces/shared/deployments", deployment), "runs pods only")
}

func tokenSecret(name string) string {
	return "{metadata: {name: " + name +
		", annotations: {kubernetes.io/service-account.name: a}}, type: kubernetes.io/service-account-token}"
}

func (c confined) checkOwnNamespace() {
	own, leases := kit.Namespaces+"/"+c.namespace, "/apis/coordination.k8s.io/v1/namespaces/"+c.namespace+"/leases"
	c.agent.Put(leases+"/syncagent.confined", string(c.agent.Post(leases, "{metadata: {name: syncagent.confined}}").OK().Body)).OK()
	denied(c.agent.Post(own+"/secrets", tokenSecret("confined-token")), "token Secrets")
	c.agent.Post(own+"/secrets", "{metadata: {name: confined-token}}").OK()
	for _, collection := range []string{leases, own + "/secrets", own + "/configmaps"} {
		denied(c.agent.Post(collection, "{metadata: {name: other}}"), "only its Lease and its token")
	}
	c.agent.Get(own + "/secrets/confined-kubeconfig").Want(http.StatusForbidden)
}

func (c confined) checkClusterScoped() {
	class := func(name, agent string) string {
		return fmt.Sprintf("{metadata: {name: %s, labels: {%s: %s}}, spec: {controller: example.io/a}}", name, v1alpha1.AgentLabel, agent)
	}
	c.admin.Post(classes, class("theirs", "other")).OK()
	c.agent.Post(classes, class("mine", c.name)).OK()
	for _, response := range []*kit.Response{
		c.agent.Post(classes, "{metadata: {name: bare}, spec: {controller: example.io/a}}"),
		c.agent.Patch(classes+"/theirs", class("theirs", c.name)),
		c.agent.Patch(classes+"/mine", class("mine", "other")),
		c.agent.Delete(classes + "/theirs"),
	} {
		denied(response, "only cluster-scoped objects with the label")
	}
	c.agent.Delete(classes + "/mine").OK()

	const published = "/apis/syncagent.kcp.io/v1alpha1/publishedresources"
	c.admin.AwaitCode(published, http.StatusOK)
	c.admin.Post(published, `{apiVersion: syncagent.kcp.io/v1alpha1, kind: PublishedResource, metadata: {name: a},
  spec: {resource: {apiGroup: example.io, kind: Gadget}}}`).OK()
	c.agent.Patch(published+"/a/status", "{status: {orphans: 1}}").OK()
	c.agent.Patch(published+"/a", "{spec: {resource: {kind: Other}}}").Want(http.StatusForbidden)
}

func (c confined) checkBindings() {
	const own = "coppice-agent:confined:secrets"
	bind := func(namespace, name, role, subject string) *kit.Response {
		return c.agent.Post(rbac+"/namespaces/"+namespace+"/rolebindings", fmt.Sprintf(
			"{metadata: {name: %q}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %q}, subjects: [{%s}]}",
			name, role, subject))
	}
	const self = "kind: ServiceAccount, name: coppice-agent-confined, namespace: coppice-confined"
	denied(bind("kube-system", own, own, self), "only in namespaces with a label")
	denied(bind(c.namespace, own, own, self), "only its Lease and its token")
	denied(bind("shared", "other", own, self), "RoleBindings")
	denied(bind("shared", own, "coppice-agent:confined:kinds", self), "RoleBindings")
	denied(bind("shared", own, own, "kind: User, name: ann"), "RoleBindings")
	denied(bind("shared", own, own, "kind: ServiceAccount, name: coppice-agent-confined"), "RoleBindings")
	bind("shared", own, "cluster-admin", self).Want(http.StatusForbidden)
	c.agent.Post(rbac+"/clusterrolebindings", "{metadata: {name: a}}").Want(http.StatusForbidden)
}

func (c confined) checkRoles() {
	put := func(suffix, metadata, rest string) *kit.Response {
		return c.agent.Put(c.role(suffix), fmt.Sprintf(`{metadata: {name: "coppice-agent:confined:%s", %s}, %s}`, suffix, metadata, rest))
	}
	rules := func(group, resource, verb string) string {
		return fmt.Sprintf("rules: [{apiGroups: [%q], resources: [%q], verbs: [%q]}]", group, resource, verb)
	}
	for _, refused := range []string{
		rules("*", "gadgets", "get"), rules("example.io", "*", "get"), rules("example.io", "*/status", "get"),
		rules("example.io", "gadgets", "*"), rules("example.io", "gadgets", "update"), rules("", "users", "impersonate"),
		rules("", "secrets", "get"), rules("", "pods/exec", "create"), rules("", "serviceaccounts", "create"),
		rules("", "nodes/status", "patch"), rules("", "persistentvolumes", "create"), rules("", "namespaces", "patch"),
		rules("rbac.authorization.k8s.io", "clusterrolebindings", "create"),
		rules("admissionregistration.k8s.io", "validatingadmissionpolicies", "delete"),
		rules("apiextensions.k8s.io", "customresourcedefinitions", "patch"), rules("apiregistration.k8s.io", "apiservices", "create"),
		rules("certificates.k8s.io", "certificatesigningrequests", "create"), "rules: [{nonResourceURLs: [/logs], verbs: [get]}]",
	} {
		denied(put("kinds", "", refused), "may not hold that right")
	}
	denied(put("secrets", "", rules("", "configmaps", "get")), "may not hold that right")
	denied(put("kinds", "labels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}", ""), "only the rules")
	denied(put("kinds", "", "aggregationRule: {clusterRoleSelectors: [{}]}"), "only the rules")
	c.agent.Put(rbac+"/clusterroles/coppice-agent:confined", `{metadata: {name: "coppice-agent:confined"}}`).Want(http.StatusForbidden)
}

func (c confined) checkNamespaces() {
	label := func(namespace, labels string) *kit.Response {
		return c.agent.Patch(kit.Namespaces+"/"+namespace, "{metadata: {labels: {"+labels+"}}}")
	}
	denied(label("foreign", c.usedBy()), "creates and changes only")
	denied(label("kube-system", v1alpha1.ClusterLabel+": id"), "creates and changes only")
	denied(label("shared", v1alpha1.ClusterLabel+": id"), "whose a namespace is")
	denied(c.agent.Delete(kit.Namespaces+"/shared"), "deletes only")

	denied(c.agent.Post(kit.Namespaces, "{metadata: {name: open, labels: {"+c.usedBy()+", "+enforce+": privileged}}}"), "loosen")
	for _, looser := range []string{enforce + ": privileged", enforce + ": null", enforce + "-version: v1.0"} {
		denied(label("tenant", looser), "loosen")
	}
	label("tenant", enforce+": restricted").OK()
	denied(label("tenant", enforce+": baseline"), "loosen")

	label("tenant", v1alpha1.UserPrefix(c.name)+"kind: null").OK()
	c.agent.Delete(kit.Namespaces + "/tenant").OK()
}
