package connections

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	workload "github.com/coppice-dev/coppice/apis/workload/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/app/cli/kubeconfig"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

// settingsAnnotation holds a connection's Settings, on its ClusterRole, where the agent cannot change them.
const settingsAnnotation = "coppice.dev/connection-settings"

// Settings describe a connection. An empty field keeps its earlier value, or gets its default.
type Settings struct {
	// A connection is for an Export or for a sync Target.
	Export string `json:"export,omitempty"`
	Target string `json:"syncTarget,omitempty"`
	Agent  string `json:"agent"`
	// Namespace is the agent's own, in the service cluster.
	Namespace string `json:"namespace"`
	Image     string `json:"image"`
	// URL is the server's, as the cluster sees it. By default it is the client's.
	URL string `json:"url,omitempty"`
}

func (s Settings) subject() string {
	if s.Target != "" {
		return "the SyncTarget " + s.Target
	}
	return "the export " + s.Export
}

// Request asks for a connection, or for a new token for one that exists.
type Request struct {
	Name string
	Settings
	KubeconfigOnly bool
	// Prepare makes what a Target's agent is to serve. It is called once the request has been checked.
	Prepare func() error
	// Deliver gets the manifest, or the kubeconfig.
	Deliver func(content []byte) error
}

// Connect makes the export if it is missing, and the agent's account. If it fails, it leaves nothing that it has created,
// other than through Prepare.
func (r Request) Connect(ctx context.Context, c *client.Client, path logicalcluster.Path) (err error) {
	known, err := List(ctx, c, path)
	if err != nil {
		return err
	}
	if err := r.complete(c, known); err != nil {
		return err
	}
	var created undo
	defer func() {
		if err != nil {
			err = errors.Join(err, created.run(ctx))
		}
	}()
	if r.Target != "" {
		err = r.Prepare()
	} else {
		err = r.ensureExport(ctx, &created, client.Exports.In(c, path))
	}
	if err != nil {
		return err
	}
	settings, err := json.Marshal(r.Settings)
	if err != nil {
		return err
	}
	a := accountOf(c, path, r.Name)
	if err := a.ensure(ctx, &created, map[string]string{settingsAnnotation: string(settings)}, r.rules()); err != nil {
		return err
	}
	token, err := a.newToken(ctx)
	if err != nil {
		return err
	}
	config, err := kubeconfig.ForOther(c, path, a.name, token.Status.Token, "")
	if err != nil {
		return err
	}
	server := config.Clusters[string(path)]
	if r.URL != "" {
		server.Server, server.TLSServerName = client.BaseOf(r.URL)+"/clusters/"+string(path), ""
	}
	if err := r.deliver(config, server); err != nil {
		return err
	}
	c.Say("Connected %s to %s, as the agent %s in the namespace %s.", r.Name, r.subject(), r.Agent, r.Namespace)
	c.Say("Start the agent before its token expires at %s. From then on it renews the token itself.",
		token.Status.ExpirationTimestamp.UTC().Format(time.RFC3339))
	if client.IsLoopback(server.Server) {
		c.Say("Warning: a pod cannot reach %s. Give the server's URL as the cluster sees it with --url.", client.BaseOf(server.Server))
	}
	return nil
}

// List returns the connections of a workspace by name.
func List(ctx context.Context, c *client.Client, path logicalcluster.Path) (map[string]Settings, error) {
	roles, err := client.ClusterRoles.In(c, path).List(ctx)
	if err != nil {
		return nil, err
	}
	known := map[string]Settings{}
	for _, role := range roles {
		name := role.Labels[Label]
		if name == "" || role.Name != accountOf(c, path, name).name {
			continue
		}
		var settings Settings
		if err := json.Unmarshal([]byte(role.Annotations[settingsAnnotation]), &settings); err != nil {
			return nil, fmt.Errorf("the annotation %s of the ClusterRole %s is malformed: %w", settingsAnnotation, role.Name, err)
		}
		known[name] = settings
	}
	return known, nil
}

// Names returns those of a workspace's connections to exports.
func Names(ctx context.Context, c *client.Client, path logicalcluster.Path) ([]string, error) {
	known, err := List(ctx, c, path)
	return matching(known, func(s Settings) bool { return s.Target == "" }), err
}

// matching returns the names of the connections whose settings match, in order.
func matching(known map[string]Settings, match func(Settings) bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(known)), func(name string) bool { return !match(known[name]) })
}

// complete fills in the settings, and checks them.
func (r *Request) complete(c *client.Client, known map[string]Settings) error {
	before, exists := known[r.Name]
	delete(known, r.Name)
	r.Export, r.Agent = cmp.Or(r.Export, before.Export), cmp.Or(r.Agent, before.Agent)
	switch {
	case r.Export == "" && r.Target == "":
		return errors.New("--export is missing: name the export that the cluster is to serve")
	case exists && (r.Export != before.Export || r.Target != before.Target || r.Agent != before.Agent):
		return fmt.Errorf("%s is connected to %s as the agent %s: choose another name, or disconnect it first",
			r.Name, before.subject(), before.Agent)
	case r.Target != "":
		r.Agent = cmp.Or(r.Agent, r.Target+"-syncer")
	case r.Agent == "":
		r.Agent = r.Export + "-syncagent"
		if others := matching(known, func(s Settings) bool { return s.Export == r.Export }); len(others) > 0 {
			r.Agent = r.Name
			c.Say("The export also has the connection %s, so this agent needs a name of its own: it runs with --agent-name %s.",
				others[0], r.Agent)
		} else if len(validation.IsDNS1123Label(r.Agent)) > 0 {
			r.Agent = r.Name
		}
	}
	if others := matching(known, func(s Settings) bool { return s.Agent == r.Agent }); len(others) > 0 {
		return fmt.Errorf("the connection %s has the agent name %s: give another --agent-name", others[0], r.Agent)
	}
	// Deleting one agent's manifest deletes its namespace, so agents do not share one.
	namespace := "coppice-" + r.Agent
	namespace = strings.TrimRight(namespace[:min(len(namespace), validation.DNS1123LabelMaxLength)], "-")
	r.Namespace, r.Image = cmp.Or(r.Namespace, before.Namespace, namespace), cmp.Or(r.Image, before.Image, "coppice:latest")
	r.URL = strings.TrimSuffix(cmp.Or(r.URL, before.URL), "/")
	return r.check()
}

func (r Request) check() error {
	for _, given := range [][2]string{{"the connection's name", r.Name}, {"--agent-name", r.Agent}, {"--agent-namespace", r.Namespace}} {
		if len(validation.IsDNS1123Label(given[1])) > 0 {
			return fmt.Errorf("%s cannot be %q: use at most 63 lower-case letters, digits and inner hyphens", given[0], given[1])
		}
	}
	if r.URL == "" {
		return nil
	}
	address, err := url.Parse(r.URL)
	if err != nil || address.Scheme != "https" || address.Hostname() == "" || address.User != nil || strings.ContainsAny(r.URL, "?#") {
		return fmt.Errorf("--url cannot be %q: give one such as https://coppice.example.com:6443", r.URL)
	}
	return nil
}

func (r Request) ensureExport(ctx context.Context, u *undo, exports client.Objects[apis.APIExport]) error {
	if export, err := exports.Find(ctx, r.Export); err != nil || export != nil {
		return err
	}
	_, err := exports.Create(ctx, &apis.APIExport{
		TypeMeta:   metav1.TypeMeta{APIVersion: apis.SchemeGroupVersion.String(), Kind: "APIExport"},
		ObjectMeta: metav1.ObjectMeta{Name: r.Export, Labels: map[string]string{Label: r.Name}},
	})
	if err == nil {
		*u = append(*u, func(ctx context.Context) error { return exports.Delete(ctx, r.Export) })
	}
	return err
}

func (r Request) rules() []rbacv1.PolicyRule {
	if group := workload.SchemeGroupVersion.Group; r.Target != "" {
		return []rbacv1.PolicyRule{
			rule(group, "synctargets", r.Target, "get", "list", "watch", "sync"), rule(group, "synctargets/status", r.Target, "update"),
		}
	}
	group := apis.SchemeGroupVersion.Group
	return []rbacv1.PolicyRule{
		rule(group, "apiexports", r.Export, "get", "list", "watch", "update"),
		rule(group, "apiexports/content", r.Export, "get", "list", "watch", "create", "update", "patch", "delete"),
		rule(group, "apiexportendpointslices", r.Export, "get", "list", "watch"),
		rule(group, "apiresourceschemas", "", "get", "create"),
	}
}

func (r Request) deliver(config *clientcmdapi.Config, server *clientcmdapi.Cluster) error {
	content, err := clientcmd.Write(*config)
	if err == nil && !r.KubeconfigOnly {
		content, err = installation{r.Settings, content, server}.manifest()
	}
	if err != nil {
		return err
	}
	return r.Deliver(content)
}
