// Package operator runs installations of Coppice from a host cluster, and keeps
// objects in their workspaces. It talks to Coppice only as a client.
//
// Start with Run in operator.go, which adds the controllers in members, kubeconfigs and objects.
package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/kubeconfigs"
	"github.com/coppice-dev/coppice/internal/app/operator/members"
	"github.com/coppice-dev/coppice/internal/app/operator/objects"
	"github.com/coppice-dev/coppice/internal/app/operator/remote"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
)

// kinds each have a controller, whose name is the kind's in lower case.
var kinds = []schema.GroupVersionKind{host.RootShards, host.Shards, host.FrontProxies, host.Kubeconfigs, host.WorkspaceObjects}

// Options are the flags of "coppice operator".
type Options struct {
	Kubeconfig, Context           string
	Controllers                   []string
	Image, PullPolicy             string
	Backstop                      time.Duration
	LeaderElect                   bool
	LeaderNamespace               string
	HealthAddress, MetricsAddress string
}

// AddFlags registers the options, with their defaults.
func (o *Options) AddFlags(flags *pflag.FlagSet) {
	var names []string
	for _, kind := range kinds {
		names = append(names, strings.ToLower(kind.Kind))
	}
	flags.StringVar(&o.Kubeconfig, "kubeconfig", "",
		"kubeconfig `file` of the host cluster (default: as kubectl finds it, or the pod's service account)")
	flags.StringVar(&o.Context, "context", "", "`context` of that file to use")
	flags.StringSliceVar(&o.Controllers, "controllers", names, "`controllers` to run")
	flags.StringVar(&o.Image, "image", "coppice:latest", "`image` of the shards and proxies that name none")
	flags.StringVar(&o.PullPolicy, "image-pull-policy", string(corev1.PullIfNotPresent),
		"`policy` for the images of shards and proxies: Always, IfNotPresent or Never")
	flags.DurationVar(&o.Backstop, "check-interval", time.Minute,
		"how often each WorkspaceObject's target and each Kubeconfig's bindings are read even if no watch tells of a change")
	flags.BoolVar(&o.LeaderElect, "leader-elect", false, "work only while holding a Lease, so that several replicas can run")
	flags.StringVar(&o.LeaderNamespace, "leader-election-namespace", "",
		"`namespace` of that Lease (default: that of the context or the pod)")
	flags.StringVar(&o.HealthAddress, "health-probe-bind-address", "0", "`address` for /healthz and /readyz, such as :8081; 0 for none")
	flags.StringVar(&o.MetricsAddress, "metrics-bind-address", "0", "`address` for /metrics, over plain HTTP, such as :8080; 0 for none")
}

func (o *Options) chosenKinds() ([]schema.GroupVersionKind, error) {
	var chosen []schema.GroupVersionKind
	for _, name := range o.Controllers {
		i := slices.IndexFunc(kinds, func(kind schema.GroupVersionKind) bool {
			return strings.EqualFold(kind.Kind, strings.TrimSpace(name))
		})
		if i < 0 {
			return nil, fmt.Errorf("--controllers: %q is none of rootshard, shard, frontproxy, kubeconfig and workspaceobject", name)
		}
		if !slices.Contains(chosen, kinds[i]) {
			chosen = append(chosen, kinds[i])
		}
	}
	if len(chosen) == 0 {
		return nil, errors.New("--controllers must not be empty")
	}
	return chosen, nil
}

// Run runs the controllers, for all namespaces, until the context ends.
func Run(ctx context.Context, o Options) error {
	chosen, err := o.chosenKinds()
	switch {
	case err != nil:
		return err
	case o.Backstop < time.Second:
		return errors.New("--check-interval must be 1s or more")
	case o.Image == "":
		return errors.New("--image must not be empty")
	case !slices.Contains([]corev1.PullPolicy{
		corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever,
	}, corev1.PullPolicy(o.PullPolicy)):
		return fmt.Errorf("--image-pull-policy: %q is none of Always, IfNotPresent and Never", o.PullPolicy)
	}
	log.SetLogger(klog.Background())
	mgr, err := newManager(o, chosen)
	if err != nil {
		return err
	}
	connections := remote.NewConnections()
	for _, kind := range chosen {
		err := requireKinds(mgr, kind)
		switch {
		case err != nil:
		case kind == host.WorkspaceObjects:
			err = objects.Add(ctx, mgr, connections, o.Backstop)
		case kind == host.Kubeconfigs:
			err = kubeconfigs.Add(mgr, connections, o.Backstop)
		default:
			err = members.Add(mgr, kind, connections, members.Image{Name: o.Image, PullPolicy: corev1.PullPolicy(o.PullPolicy)})
		}
		if err != nil {
			return err
		}
	}
	return mgr.Start(ctx)
}

// requireKinds checks all that a controller watches. Without one, it would seem to run for two minutes, and then end the process.
func requireKinds(mgr manager.Manager, own schema.GroupVersionKind) error {
	watched := []schema.GroupVersionKind{own}
	if own != host.WorkspaceObjects {
		watched = append(watched, host.RootShards, host.Shards, host.FrontProxies)
	}
	for _, kind := range watched {
		if _, err := mgr.GetRESTMapper().RESTMapping(kind.GroupKind(), kind.Version); meta.IsNoMatchError(err) {
			return fmt.Errorf("the host cluster does not serve %s: install the chart, or apply deploy/chart/definitions", kind.GroupKind())
		} else if err != nil {
			return fmt.Errorf("cannot use the host cluster: %w", err)
		}
	}
	return nil
}

func newManager(o Options, chosen []schema.GroupVersionKind) (manager.Manager, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.Kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: o.Context})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("there is no kubeconfig, and this is not a pod: give --kubeconfig")
	} else if err != nil {
		return nil, fmt.Errorf("--kubeconfig: %w", err)
	}
	config.QPS, config.UserAgent = -1, host.FieldManager // the number of workers is the limit
	if o.LeaderElect && o.LeaderNamespace == "" {
		if o.LeaderNamespace, _, err = loader.Namespace(); err != nil {
			return nil, err
		}
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), appsv1.AddToScheme(scheme),
		policyv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	caching := cache.Options{DefaultTransform: host.TrimForCache, SyncPeriod: new(time.Duration(0))}
	// For WorkspaceObjects alone, the host can be one that has no workloads, such as a workspace.
	if !slices.Equal(chosen, []schema.GroupVersionKind{host.WorkspaceObjects}) {
		ours := cache.ByObject{Label: labels.SelectorFromSet(labels.Set{host.ManagedByLabel: host.ManagedBy})}
		caching.ByObject = map[client.Object]cache.ByObject{
			&corev1.Service{}: ours, &appsv1.Deployment{}: ours, &appsv1.StatefulSet{}: ours,
		}
	}
	mgr, err := manager.New(config, manager.Options{
		Scheme: scheme, NewClient: host.NewClient, Cache: caching,
		LeaderElection: o.LeaderElect, LeaderElectionID: host.FieldManager,
		LeaderElectionNamespace: o.LeaderNamespace, LeaderElectionReleaseOnCancel: true,
		HealthProbeBindAddress: o.HealthAddress, Metrics: metrics.Options{BindAddress: cmp.Or(o.MetricsAddress, "0")},
	})
	if err != nil {
		return nil, fmt.Errorf("cannot use the host cluster at %s: %w", config.Host, err)
	}
	return mgr, errors.Join(mgr.AddHealthzCheck("ping", healthz.Ping), mgr.AddReadyzCheck("ping", healthz.Ping))
}
