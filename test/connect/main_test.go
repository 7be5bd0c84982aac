// Package connect tests coppice connect and disconnect, and what they give an agent: its account in Coppice,
// its token, and its rights in a real kube-apiserver. No agent runs here.
package connect

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/coppice-dev/coppice/coppicetest"
	"github.com/coppice-dev/coppice/internal/app/cli"
	kit "github.com/coppice-dev/coppice/internal/app/testkit"
)

const (
	rbac            = "/apis/rbac.authorization.k8s.io/v1"
	serviceAccounts = "/api/v1/namespaces/default/serviceaccounts"
	endpointSlices  = "/apis/apis.kcp.io/v1alpha1/apiexportendpointslices"
)

func TestMain(m *testing.M) {
	kit.ActAsCoppice(cli.Main)
	os.Exit(kit.WithEngine(func(flags ...string) int { return coppicetest.Run(m, flags...) }))
}

// provider is an admin in a workspace of its own.
type provider struct {
	*kit.Client
	t          *testing.T
	path       string
	kubeconfig string
	coppice    *kit.Command
}

func newProvider(t *testing.T) *provider {
	t.Helper()
	workspace := coppicetest.Shared(t).Workspace(t)
	kubeconfig := coppicetest.Kubeconfig(t, workspace.Config())
	return &provider{kit.NewClient(t, workspace.Config()), t, workspace.Path, kubeconfig, kit.NewCoppiceCommand(t, kubeconfig)}
}

// connect returns the file that the command has written, and what it has said.
func (p *provider) connect(args ...string) (file, said string) {
	p.t.Helper()
	file = filepath.Join(p.t.TempDir(), "out")
	return file, p.coppice.Run("", append([]string{"connect", "-o", file}, args...)...)
}

// refuses demands that a command fails with a text.
func (p *provider) refuses(text string, args ...string) {
	p.t.Helper()
	output, err := p.coppice.Try("", args...)
	if err == nil {
		p.t.Fatalf("coppice %v has succeeded: %s", args, output)
	}
	kit.Contains(p.t, output, text)
}

// stdout runs a command, and returns its result without its talk.
func (p *provider) stdout(args ...string) []byte {
	p.t.Helper()
	var talk bytes.Buffer
	command := kit.Coppice(p.t, append(args, "--kubeconfig", p.kubeconfig)...)
	command.Stderr = &talk
	output, err := command.Output()
	if err != nil {
		p.t.Fatalf("%v: %s", err, &talk)
	}
	return output
}

// consumer binds the export gadgets in a new workspace, and returns its client and the virtual workspace's URL for it.
func (p *provider) consumer() (_ *kit.Client, virtual string) {
	p.t.Helper()
	workspace := coppicetest.Shared(p.t).Workspace(p.t)
	consumer := kit.NewClient(p.t, workspace.Config())
	consumer.Post(kit.Bindings, kit.Binding("gadgets", p.path, "gadgets")).OK()
	consumer.Await(kit.Bindings+"/gadgets", ".status.phase", "Bound")
	kit.Eventually(p.t, func() error {
		virtual = p.Get(endpointSlices + "/gadgets").OK().Field(".status.endpoints[*].url")
		if virtual == "" {
			return errors.New("the export has no endpoint")
		}
		return nil
	})
	return consumer, virtual + "/clusters/" + workspace.ID
}

func configOf(t *testing.T, kubeconfig string) *rest.Config {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	kit.Must(t, err)
	return config
}
