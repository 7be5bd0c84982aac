// Package growth tests replicas, shards and proxies, each in a process of its own.
package growth

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	os.Exit(m.Run())
}

const (
	phase    = ".status.phase"
	revision = ".metadata.resourceVersion"
	rbac     = "/apis/rbac.authorization.k8s.io/v1/"
	clusters = "/apis/core.kcp.io/v1alpha1/logicalclusters"
	reviews  = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
	slice    = "/apis/apis.kcp.io/v1alpha1/apiexportendpointslices/gadgets"
	urls     = ".status.endpoints[*].url"
	// Each user's token is their name.
	users = `alice,alice,1
controller,controller,2
mighty,mighty,3,"system:masters,system:kcp:logical-cluster-admin,system:kcp:initializer:x,system:kcp:terminator:x,staff,night:shift"
`
)

// installation is two shards behind a proxy.
type installation struct {
	root, alpha, proxy *kit.Process
	// Client is the root's kcp-admin, in the root workspace, through the proxy.
	*kit.Client
	flags []string
}

func install(t *testing.T, shardFlags ...string) installation {
	t.Helper()
	tokens := []string{"--token-auth-file", kit.WriteFile(t, "tokens.csv", users)}
	in := installation{flags: append(shardFlags, tokens...)}
	in.root = kit.StartRoot(t, in.flags...)
	in.alpha, in.proxy = in.root.AddShard("alpha", in.flags...), in.root.AddProxy("front", tokens...)
	in.Client = in.proxy.Admin
	return in
}

// space is a workspace, with a client that reaches it by path.
type space struct {
	*kit.Client
	path, id string
}

func (in installation) top() space { return space{in.Client, "root", "root"} }

func (s space) child(name, shard string) space {
	s.T.Helper()
	created := s.Post(kit.Workspaces, kit.Workspace(name, kit.On(shard))).Has(phase,
		"Ready").Has(kit.Annotation("core.kcp.io/shard"), shard)
	return space{s.In(s.path + ":" + name), s.path + ":" + name, created.Field(".spec.cluster")}
}

func bearing(c *kit.Client, token string) *kit.Client {
	config := rest.CopyConfig(c.Config)
	config.BearerToken = token
	return kit.NewClient(c.T, config)
}

// grant gives a user the rules, which are YAML, and returns the URL of the role binding.
func grant(admin *kit.Client, user, rules string) string {
	admin.T.Helper()
	role := admin.Post(rbac+"clusterroles", "{metadata: {generateName: test-}, rules: ["+rules+"]}").OK().Field(".metadata.name")
	admin.Post(rbac+"clusterrolebindings",
		fmt.Sprintf("{metadata: {name: %s}, roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: %q}]}",
			role, user)).OK()
	return rbac + "clusterrolebindings/" + role
}

const (
	mayAll  = `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}, {nonResourceURLs: ["*"], verbs: ["*"]}`
	mayBind = "{apiGroups: [apis.kcp.io], resources: [apiexports], verbs: [bind]}"
)

// tokenOf returns one of the workspace's default service account.
func tokenOf(c *kit.Client) string {
	c.T.Helper()
	return c.Post("/api/v1/namespaces/default/serviceaccounts/default/token", "{}").OK().Field(".status.token")
}

func wantOutage(t *testing.T, answer *kit.Response, shard string) {
	t.Helper()
	if answer.Want(http.StatusServiceUnavailable, fmt.Sprintf("the shard %q is unavailable", shard)).Header.Get("Retry-After") == "" {
		t.Errorf("no Retry-After with %s", answer)
	}
}

// load keeps writing through some clients, and remembers what was acknowledged.
type load struct {
	t       *testing.T
	stopped chan struct{}
	writers sync.WaitGroup

	mu           sync.Mutex
	acknowledged []string
}

// startLoad has each client post the manifest, with a new name each time. During a fault any may fail, but never with a false 403 or 404.
func startLoad(t *testing.T, url string, manifest func(name string) string, clients ...*kit.Client) *load {
	l := &load{t: t, stopped: make(chan struct{})}
	for i, client := range clients {
		l.writers.Go(func() {
			for n := 0; ; n++ {
				name := fmt.Sprintf("w%d-%d", i, n)
				answer, err := client.Try(http.MethodPost, url, "application/json", kit.JSON(t, manifest(name)))
				switch {
				case err == nil && answer.Code == http.StatusCreated:
					l.mu.Lock()
					l.acknowledged = append(l.acknowledged, name)
					l.mu.Unlock()
				case err == nil && answer.Code < http.StatusInternalServerError:
					t.Errorf("a fault gave %s", answer)
					return
				}
				select {
				case <-l.stopped:
					return
				case <-time.After(pace):
				}
			}
		})
	}
	t.Cleanup(func() { l.stop() })
	return l
}

// pace leaves the servers, which share the cores, time to start.
const pace = 10 * time.Millisecond

func (l *load) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.acknowledged)
}

// advance waits until some more writes have been acknowledged.
func (l *load) advance() {
	l.t.Helper()
	goal := l.count() + 10
	kit.Eventually(l.t, func() error {
		if count := l.count(); count < goal {
			return fmt.Errorf("%d writes of %d", count, goal)
		}
		return nil
	})
}

// stop returns the names of all acknowledged writes.
func (l *load) stop() []string {
	select {
	case <-l.stopped:
	default:
		close(l.stopped)
	}
	l.writers.Wait()
	return l.acknowledged
}

func named(name string) string { return kit.ConfigMap("name: " + name) }

func wantAll(t *testing.T, list *kit.Response, names []string) {
	t.Helper()
	if lost := sets.New(names...).Delete(strings.Fields(list.OK().Field(kit.Names))...); len(lost) > 0 {
		t.Errorf("acknowledged and lost: %v", sets.List(lost))
	}
}
