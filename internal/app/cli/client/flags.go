package client

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/klog/v2"
)

// FlagAnnotation marks the connection flags, which help lists apart.
const FlagAnnotation = "coppice.dev/connection"

// Flags are kubectl's connection flags.
type Flags struct {
	*genericclioptions.ConfigFlags
	command *cobra.Command
}

// AddFlags gives the flags to a command.
func AddFlags(command *cobra.Command) *Flags {
	f := &Flags{genericclioptions.NewConfigFlags(true), command}
	f.KubeConfig, f.WrapConfigFn = nil, f.complete
	set := pflag.NewFlagSet("connection", pflag.ContinueOnError)
	f.AddFlags(set)
	// The flag is the variable, so it too takes a list of files, and credential plugins see it.
	set.Func(clientcmd.RecommendedConfigPathFlag, "The same as setting KUBECONFIG", func(files string) error {
		if files == "" {
			return nil
		}
		return os.Setenv(clientcmd.RecommendedConfigPathEnvVar, files)
	})
	AddLogLevel(set)
	set.VisitAll(func(flag *pflag.Flag) { flag.Annotations = map[string][]string{FlagAnnotation: nil} })
	command.Flags().AddFlagSet(set)
	return f
}

// AddLogLevel adds -v, which from 6 up shows each request.
func AddLogLevel(set *pflag.FlagSet) {
	logging := flag.NewFlagSet("logging", flag.ContinueOnError)
	klog.InitFlags(logging)
	set.AddGoFlag(logging.Lookup("v"))
}

// Files returns the kubeconfigs in use. Where they disagree, the first wins.
func (f *Flags) Files() []string {
	return f.ToRawKubeConfigLoader().ConfigAccess().GetLoadingPrecedence()
}

// Active returns the context that the flags and the kubeconfig select, or an empty one.
func (f *Flags) Active(config *clientcmdapi.Config) *clientcmdapi.Context {
	active := cmp.Or(config.Contexts[cmp.Or(*f.Context, config.CurrentContext)], &clientcmdapi.Context{}).DeepCopy()
	active.Cluster = cmp.Or(*f.ClusterName, active.Cluster)
	active.AuthInfo = cmp.Or(*f.AuthInfoName, active.AuthInfo)
	active.Namespace = cmp.Or(*f.Namespace, active.Namespace)
	return active
}

// ErrNoKubeconfig means that none of the Files has any content.
var ErrNoKubeconfig = errors.New("there is no kubeconfig")

// Check fails if nothing names a server. The libraries would then try localhost:8080.
func (f *Flags) Check() error {
	config, err := f.ToRawKubeConfigLoader().RawConfig()
	if err != nil {
		return fmt.Errorf("%w: mend the file, or name another with --kubeconfig", err)
	}
	name := cmp.Or(*f.Context, config.CurrentContext)
	switch cluster := config.Clusters[f.Active(&config).Cluster]; {
	case *f.APIServer != "" || cluster != nil && cluster.Server != "":
		return nil
	case clientcmdapi.IsConfigEmpty(&config):
		return fmt.Errorf("%w at %s, or it is empty: set KUBECONFIG or --kubeconfig to the file that coppice start names",
			ErrNoKubeconfig, strings.Join(f.Files(), string(filepath.ListSeparator)))
	case name == "":
		return errors.New("the kubeconfig has no current context: choose one with --context")
	case config.Contexts[name] == nil:
		return fmt.Errorf("the kubeconfig has no context %q: choose another with --context", name)
	default:
		return fmt.Errorf("the context %q has no cluster with a server: choose another with --context", name)
	}
}

func (f *Flags) complete(config *rest.Config) *rest.Config {
	config.WarningHandler = rest.NewWarningWriter(f.stderr(), rest.WarningWriterOptions{Deduplicate: true})
	if err := f.Check(); err != nil {
		config.Wrap(func(http.RoundTripper) http.RoundTripper { return refusal{err} })
	}
	return config
}

func (f *Flags) stderr() io.Writer { return f.command.ErrOrStderr() }

// refusal keeps code that has not called Check from dialling.
type refusal struct{ cause error }

func (r refusal) RoundTrip(*http.Request) (*http.Response, error) { return nil, r.cause }
