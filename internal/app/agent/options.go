package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/coppice-dev/coppice/internal/app/agent/credentials"
	"github.com/coppice-dev/coppice/internal/app/agent/rights"
	"github.com/coppice-dev/coppice/internal/app/agent/syncer"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
)

// Options are the flags that "coppice agent" shares with its subcommands. They have api-syncagent's names.
type Options struct {
	Kubeconfig, Context string
	CoppiceKubeconfig   string
	Slice, SyncTarget   string
	Namespace           string
	Name                string
	Selector            string
}

// AddFlags registers the options.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.Kubeconfig, "kubeconfig", "",
		"kubeconfig `file` of the service cluster (default: as kubectl finds it, or the pod's service account)")
	flags.StringVar(&o.Context, "context", "", "`context` of that file to use")
	flags.StringVar(&o.CoppiceKubeconfig, "kcp-kubeconfig", "",
		"kubeconfig `file` for the provider's workspace, as coppice connect or coppice workload sync writes it")
	flags.StringVar(&o.Slice, "apiexportendpointslice-ref", "", "`name` of the export's endpoint slice, which is that of the export")
	flags.StringVar(&o.SyncTarget, "sync-target", "", "`name` of the SyncTarget whose workloads to run, in place of an export's slice")
	flags.StringVar(&o.Namespace, "namespace", "", "`namespace` of the service cluster for the agent's token and Lease")
	flags.StringVar(&o.Name, "agent-name", "",
		"`name` that marks all that the agent makes; under another it does not know its copies "+
			"(default: SLICE-syncagent, or TARGET-syncer)")
	flags.StringVar(&o.Selector, "published-resource-selector", "", "label `selector` of the PublishedResources to serve (default: all)")
}

// AgentName returns the name that marks all that the agent makes.
func (o Options) AgentName() string {
	if o.SyncTarget != "" {
		return cmp.Or(o.Name, o.SyncTarget+"-syncer")
	}
	return cmp.Or(o.Name, o.Slice+"-syncagent")
}

// link is the agent's access to both sides.
type link struct {
	Options
	cluster     *rest.Config
	rights      *rights.Manager
	credentials *credentials.Source
}

func (o Options) connect(ctx context.Context) (l *link, err error) {
	if o.CoppiceKubeconfig == "" || o.Namespace == "" || (o.Slice == "") == (o.SyncTarget == "") {
		return nil, errors.New("give --kcp-kubeconfig, --namespace, and either --apiexportendpointslice-ref or --sync-target")
	}
	if o.SyncTarget != "" && o.Selector != "" {
		return nil, errors.New("a sync target has no PublishedResources: leave --published-resource-selector out")
	}
	o.Name = o.AgentName()
	for flag, name := range map[string]string{"--agent-name": o.Name, "--namespace": o.Namespace} {
		if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
			return nil, fmt.Errorf("%s cannot be %q: %s", flag, name, problems[0])
		}
	}
	if _, err := labels.Parse(o.Selector); err != nil {
		return nil, fmt.Errorf("--published-resource-selector: %w", err)
	}

	l = &link{Options: o}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.Kubeconfig
	l.cluster, err = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules,
		&clientcmd.ConfigOverrides{CurrentContext: o.Context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("the kubeconfig of the service cluster is missing or empty, " +
			"and this is not a pod: give one with --kubeconfig")
	} else if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	l.cluster.QPS, l.cluster.UserAgent = -1, userAgent
	l.cluster.Wrap(countRequests(v1alpha1.Service))
	if l.rights, err = rights.New(l.cluster, o.Name, o.Namespace); err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	if l.credentials, err = credentials.Load(ctx, o.CoppiceKubeconfig, l.cluster, o.Namespace, o.Name); err != nil {
		return nil, fmt.Errorf("--kcp-kubeconfig: %w", err)
	}
	return l, nil
}

const userAgent = "coppice-agent"

// workspace leads to the workspace of the endpoint slice.
func (l *link) workspace() *rest.Config {
	config := l.credentials.Config()
	config.QPS, config.UserAgent = -1, userAgent
	config.Wrap(countRequests(v1alpha1.Workspace))
	return config
}

func (l *link) newEngine(changed func()) (*syncer.Engine, error) {
	return syncer.New(syncer.Config{
		Agent: l.Name, Cluster: l.cluster, Coppice: l.workspace(), ForTarget: l.SyncTarget != "", AllowSecrets: l.rights.AllowSecrets,
		Changed: changed,
	})
}
