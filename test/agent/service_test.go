package agent

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	publishedResources = "/apis/syncagent.kcp.io/v1alpha1/publishedresources"
	databases          = "/apis/example.io/v1/namespaces/default/databases"
	buckets            = "/apis/example.io/v1/buckets"
	secrets            = "/api/v1/namespaces/default/secrets"

	ofDatabases = "resource: {apiGroup: example.io, kind: Database}"
	ofBuckets   = "resource: {apiGroup: example.io, kind: Bucket}"
	ofBackups   = "resource: {apiGroup: example.io, kind: Backup}"

	uid = ".metadata.uid"
)

var names atomic.Int32

func newName(prefix string) string { return fmt.Sprint(prefix, names.Add(1)) }

// service is one provider, with its export and its agent. Its name is that of the export, and of the provider's workspace.
type service struct {
	t                       *testing.T
	name                    string
	cluster, root, provider *kit.Client
	coppice                 *kit.Command
	agent                   *kit.Agent
	// flags are the agent's.
	flags []string
}

func (w *world) newService(t *testing.T, flags ...string) *service {
	t.Helper()
	return w.newServiceOn(t, w.coppice, flags...)
}

func (w *world) newServiceOn(t *testing.T, server *kit.Process, flags ...string) *service {
	t.Helper()
	s := &service{t: t, name: newName("service"), cluster: kit.NewClient(t, w.cluster.Config), root: kit.NewClient(t, server.Admin.Config)}
	s.root.Post(kit.Workspaces, kit.Workspace(s.name, kit.On("root"))).OK()
	s.provider, s.coppice = s.root.In("root:"+s.name), kit.NewCoppiceCommand(t, server.Kubeconfig)

	manifest, kubeconfig, namespace := filepath.Join(t.TempDir(), "agent.yaml"), filepath.Join(t.TempDir(), "kubeconfig"), s.name
	connect := []string{"connect", "cluster", "--export", s.name, "-w", s.name, "--agent-namespace", namespace}
	s.coppice.Run("", append(connect, "-o", manifest)...)
	s.coppice.Run("", append(connect, "-o", kubeconfig, "--kubeconfig-only")...)
	kit.Eventually(t, func() error { // another test may be creating the CRD
		_, err := kit.NewCommand(t, "kubectl", w.kubeconfig).Try("", "apply", "--validate=false", "-f", manifest)
		return err
	})
	s.cluster.AwaitCode(publishedResources, http.StatusOK)
	accounts := "/api/v1/namespaces/" + namespace + "/serviceaccounts/"
	account := s.cluster.Get("/apis/apps/v1/namespaces/" + namespace + "/deployments").Field(
		".items[0].spec.template.spec.serviceAccountName")
	config := rest.CopyConfig(w.cluster.Config)
	config.BearerToken = s.cluster.Post(accounts+account+"/token", "{}").OK().Field(".status.token")

	s.flags = []string{
		"--kubeconfig", coppicetest.Kubeconfig(t, config), "--kcp-kubeconfig", kubeconfig, "--apiexportendpointslice-ref", s.name,
		"--namespace", namespace, "--published-resource-selector", "service=" + s.name,
	}
	s.agent = kit.StartAgent(t, append(flags, s.flags...)...)
	return s
}

func (s *service) agentName() string { return s.name + "-syncagent" }

// offer creates a PublishedResource, whose spec is YAML, and returns its URL.
func (s *service) offer(spec ...string) string {
	s.t.Helper()
	name := newName("published")
	s.cluster.Post(publishedResources+"?fieldValidation=Strict", fmt.Sprintf(
		"{apiVersion: syncagent.kcp.io/v1alpha1, kind: PublishedResource, metadata: {name: %s, labels: {service: %s}}, spec: {%s}}",
		name, s.name, strings.Join(spec, ", "))).OK()
	return publishedResources + "/" + name
}

// publish is offer for rules that work.
func (s *service) publish(spec ...string) string {
	s.t.Helper()
	resource := s.offer(spec...)
	s.await(resource, v1alpha1.Ready, "True")
	return resource
}

// await waits for a condition of the present generation, whose status, reason and message have the texts.
func (s *service) await(resource, condition string, texts ...string) {
	s.t.Helper()
	kit.Eventually(s.t, func() error {
		answer := s.cluster.Get(resource).OK()
		part := func(name string) string { return answer.Field(kit.Condition(condition, name)) }
		all := strings.Join([]string{part("status"), part("reason"), part("message")}, " ")
		for _, text := range texts {
			if !strings.Contains(all, text) || part("observedGeneration") != answer.Field(".metadata.generation") {
				return fmt.Errorf("want %s with %q in %s", condition, texts, answer.Field(".status"))
			}
		}
		return nil
	})
}

// tenant is a consumer of an export.
type tenant struct {
	*kit.Client
	service  *service
	name, id string
}

// newTenant accepts all the claims that the export has by now.
func (s *service) newTenant() *tenant { return s.newTenantOn("root") }

func (s *service) newTenantOn(shard string) *tenant {
	s.t.Helper()
	name := newName("tenant")
	id := s.root.Post(kit.Workspaces, kit.Workspace(name, kit.On(shard))).OK().Field(".spec.cluster")
	return s.bind(&tenant{Client: s.root.In("root:" + name), name: name, id: id})
}

// bind returns the same workspace as a consumer of this service.
func (s *service) bind(workspace *tenant) *tenant {
	s.t.Helper()
	s.coppice.Run("", "bind", "apiexport", "root:"+s.name+":"+s.name, "-w", workspace.name, "--accept-all-permission-claims")
	return &tenant{workspace.Client, s, workspace.name, workspace.id}
}

func object(kind, metadata, spec string) string {
	return fmt.Sprintf("{apiVersion: example.io/v1, kind: %s, metadata: {%s}, spec: {%s}}", kind, metadata, spec)
}

func database(name, spec string) string { return object("Database", "name: "+name, spec) }

// copies lists the tenant's in the service cluster. The resource is a URL, such as that of all databases.
func (n *tenant) copies(resource string) (list *kit.Response) {
	n.T.Helper()
	selector := url.QueryEscape(v1alpha1.ClusterLabel + "=" + n.id + "," + v1alpha1.AgentLabel + "=" + n.service.agentName())
	kit.Eventually(n.T, func() error { // the cluster refuses while its cache of the resource starts
		list = n.service.cluster.Get(resource + "?labelSelector=" + selector)
		return differs(list.Code, http.StatusTooManyRequests)
	})
	return list.OK()
}

// copyOf waits for the one copy of the original at a URL, and returns its URL. The resource must have the same name on both sides.
func (n *tenant) copyOf(original string) string {
	n.T.Helper()
	parts := strings.Split(original, "/")
	return n.copyIn(strings.Join(parts[:4], "/"), parts[len(parts)-2], original)
}

func (n *tenant) copyIn(version, plural, original string) (place string) {
	n.T.Helper()
	mine := fmt.Sprintf(".items[?(@%s==%q)].metadata", kit.Annotation(v1alpha1.UIDAnnotation), n.Get(original).OK().Field(uid))
	kit.Eventually(n.T, func() error {
		list := n.copies(version + "/" + plural)
		name, namespace := list.Field(mine+".name"), list.Field(mine+".namespace")
		if len(strings.Fields(name)) != 1 {
			return fmt.Errorf("%s has the copies %q", original, name)
		}
		place = version + "/" + plural + "/" + name
		if namespace != "" {
			place = version + "/namespaces/" + namespace + "/" + plural + "/" + name
		}
		return nil
	})
	return place
}

// create makes a Database in the namespace default, and returns the URLs of it and of its copy.
func (n *tenant) create(name, spec string) (original, copied string) {
	n.T.Helper()
	n.Post(databases, database(name, spec)).OK()
	return databases + "/" + name, n.copyOf(databases + "/" + name)
}

// remove deletes an object, and waits until it is gone.
func (n *tenant) remove(path string) {
	n.T.Helper()
	n.Delete(path).OK()
	n.AwaitCode(path, http.StatusNotFound)
}

// inCluster returns the URL of a core resource in the tenant's namespace under the default naming.
func (n *tenant) inCluster(rest string) string { return kit.Namespaces + "/" + n.id + "/" + rest }

// awaitWarning waits for an event about the named object, whose reason and message have the texts.
func (n *tenant) awaitWarning(name string, texts ...string) {
	n.T.Helper()
	kit.Eventually(n.T, func() error {
		list := n.Get("/api/v1/events?fieldSelector=type=Warning,involvedObject.name=" + name).OK()
		all := list.Field(".items[*].reason") + " " + list.Field(".items[*].message")
		for _, text := range texts {
			if !strings.Contains(all, text) {
				return fmt.Errorf("want %q in the warnings about %s: %s", text, name, all)
			}
		}
		return nil
	})
}

// settle returns when the agent has looked at an original since the call, and has done all that it is going to.
func (n *tenant) settle(original string) {
	n.T.Helper()
	copied, mark := n.copyOf(original), newName("mark")
	for range 2 { // the second pass starts after the first has ended
		mark += "x"
		n.Patch(original, "{metadata: {annotations: {mark: "+mark+"}}}").OK()
		n.service.cluster.Await(copied, kit.Annotation("mark"), mark)
	}
}

// awaitNamespaceDeleted does not wait for the cluster to finish the deletion, which takes it seconds.
func (s *service) awaitNamespaceDeleted(name string) {
	s.t.Helper()
	kit.Eventually(s.t, func() error {
		if answer := s.cluster.Get(kit.Namespaces + "/" + name); answer.Code != http.StatusNotFound &&
			answer.Field(".status.phase") != "Terminating" {
			return errors.New("the namespace stays: " + answer.String())
		}
		return nil
	})
}

func secret(name, password string) string {
	return fmt.Sprintf("{metadata: {name: %s}, data: {password: %s}}", name, password)
}
