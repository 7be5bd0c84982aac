// Package agent runs in a service cluster, and offers its kinds to the consumers of an APIExport. It talks to Coppice only as a client.
//
// Start with Run in agent.go, and then controller.go. The packages below each do one part: rules compiles a PublishedResource,
// publish puts its API in the export, rights gets the agent its roles, credentials renews its token, and syncer copies the objects.
// For a sync target, target.go takes the place of controller.go, and confine that of the provider's rules.
package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// RunOptions are the flags of "coppice agent".
type RunOptions struct {
	Options
	LeaderElection                bool
	HealthAddress, MetricsAddress string
}

// AddFlags registers the options.
func (o *RunOptions) AddFlags(flags *pflag.FlagSet) {
	o.Options.AddFlags(flags)
	flags.BoolVar(&o.LeaderElection, "enable-leader-election", false, "work only while holding a Lease, so that several replicas can run")
	flags.StringVar(&o.HealthAddress, "health-address", "", "`address` for /healthz and /readyz, such as :8081 (default: none)")
	flags.StringVar(&o.MetricsAddress, "metrics-address", "", "`address` for /metrics, over plain HTTP, such as :8080 (default: none)")
}

// Run works until the context ends. No outage of either side ends it.
func Run(ctx context.Context, o RunOptions) error {
	l, err := o.connect(ctx)
	if err != nil {
		return err
	}
	var leading atomic.Pointer[leadership]
	ready := func(*http.Request) error {
		if c := leading.Load(); c != nil {
			return (*c).ready()
		}
		if !o.LeaderElection {
			return errors.New("the agent is starting")
		}
		return nil // it stands by
	}
	group, ctx := errgroup.WithContext(ctx)
	muxes := map[string]*http.ServeMux{o.HealthAddress: http.NewServeMux(), o.MetricsAddress: http.NewServeMux()}
	muxes[o.HealthAddress].Handle("/healthz", healthz.CheckHandler{Checker: healthz.Ping})
	muxes[o.HealthAddress].Handle("/readyz", healthz.CheckHandler{Checker: ready})
	muxes[o.MetricsAddress].Handle("/metrics", promhttp.HandlerFor(metrics.Registry, promhttp.HandlerOpts{}))
	for address, mux := range muxes {
		if address != "" {
			group.Go(func() error { return serve(ctx, address, mux) })
		}
	}

	lead := func(ctx context.Context) error {
		c, err := l.newLeadership()
		if err != nil {
			return err
		}
		leading.Store(&c)
		defer leading.Store(nil)
		leader.Set(1)
		defer leader.Set(0)
		klog.InfoS("The agent is at work", "agent", l.Name, "cluster", l.cluster.Host, "workspace", l.workspace().Host)
		return c.run(ctx)
	}
	group.Go(func() error {
		if o.LeaderElection {
			return l.whileElected(ctx, lead)
		}
		return lead(ctx)
	})
	return group.Wait()
}

// leadership is the work of one term: for an export's PublishedResources, or for a sync target.
type leadership interface {
	run(context.Context) error
	ready() error
}

func (l *link) newLeadership() (leadership, error) {
	t, err := newTerm(l)
	if l.SyncTarget != "" {
		return &targetController{term: t, targetChanged: make(signal, 1), clusterChanged: make(signal, 1)}, err
	}
	return &controller{term: t, reconfigure: make(signal, 1)}, err
}

func serve(ctx context.Context, address string, handler http.Handler) error {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("--health-address and --metrics-address take a free address, such as :8081: %w", err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() }) // nothing is left to do if that fails
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// whileElected runs lead for each term. A replica that loses the Lease stops its work, and stands by.
func (l *link) whileElected(ctx context.Context, lead func(context.Context) error) error {
	const renewDeadline = 10 * time.Second
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, l.Namespace, "syncagent."+l.Name,
		resourcelock.ResourceLockConfig{Identity: host + "_" + rand.String(8)}, l.cluster, renewDeadline)
	if err != nil {
		return err
	}
	for ctx.Err() == nil && err == nil {
		terms, campaignEnded := make(chan context.Context, 1), make(chan struct{})
		elector, errConfig := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
			Lock: lock, LeaseDuration: 15 * time.Second, RenewDeadline: renewDeadline, RetryPeriod: 2 * time.Second, ReleaseOnCancel: true,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(term context.Context) { terms <- term }, OnStoppedLeading: func() { close(campaignEnded) },
			},
		})
		if errConfig != nil {
			return fmt.Errorf("cannot stand for election: %w", errConfig)
		}
		// The Lease is given up only after the work has stopped.
		campaign, resign := context.WithCancel(context.WithoutCancel(ctx))
		go elector.Run(campaign)
		select {
		case <-ctx.Done():
		case term := <-terms:
			work, stop := context.WithCancel(ctx)
			context.AfterFunc(term, stop)
			err = lead(work)
			stop()
		}
		resign()
		<-campaignEnded
	}
	return err
}
