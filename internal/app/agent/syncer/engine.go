package syncer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/watch"
)

const (
	// workers is also the number of tenants whose webhooks would have to hang to hold up another's work.
	workers     = 64
	passTimeout = 30 * time.Second
)

// Config is what an Engine needs.
type Config struct {
	// Agent is the name that marks all that it makes.
	Agent string
	// Cluster leads to the service cluster. Coppice has the credentials for the export's virtual workspace.
	Cluster, Coppice *rest.Config
	// ForTarget is set if the URLs are those of a sync target's view, and all kinds are Placed.
	ForTarget bool
	// AllowSecrets gets the agent its rights to the Secrets of one namespace.
	AllowSecrets func(ctx context.Context, namespace string) error
	// Changed is called when a Report may have changed. It must not block.
	Changed func()
}

// Engine syncs any number of kinds, through any number of the virtual workspace's URLs.
type Engine struct {
	Config
	cluster, coppice *server
	queue            *queue

	mu        sync.Mutex
	kinds     map[string]*runningKind       // by the name of the PublishedResource
	endpoints map[string]context.CancelFunc // by URL, with what ends the watch of its bindings
	interests interests
}

// New returns an Engine with no kinds and no endpoints.
func New(config Config) (*Engine, error) {
	cluster, errCluster := newServer(config.Cluster)
	coppice, errCoppice := newServer(config.Coppice)
	return &Engine{
		Config: config, cluster: cluster, coppice: coppice, queue: newQueue(),
		kinds: map[string]*runningKind{}, endpoints: map[string]context.CancelFunc{}, interests: newInterests(),
	}, errors.Join(errCluster, errCoppice)
}

// Run works until the context ends.
func (e *Engine) Run(ctx context.Context) {
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for e.queue.process(func(t task) { e.work(ctx, t) }) {
			}
		})
	}
	<-ctx.Done()
	e.queue.shutDown()
	group.Wait()
}

// SetEndpoints replaces the URLs of the virtual workspace, which has one for each shard with consumers.
func (e *Engine) SetEndpoints(ctx context.Context, urls []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for url, stop := range e.endpoints {
		if !slices.Contains(urls, url) {
			stop()
			delete(e.endpoints, url)
			for _, k := range e.kinds {
				k.dropEndpoint(url)
			}
		}
	}
	for _, url := range urls {
		if e.endpoints[url] == nil {
			e.endpoints[url] = e.watchBindings(ctx, url)
			for _, k := range e.kinds {
				k.addEndpoint(url)
			}
		}
	}
	e.Changed()
}

// watchBindings has a consumer's objects looked at again when it answers a claim.
func (e *Engine) watchBindings(ctx context.Context, url string) context.CancelFunc {
	if e.ForTarget {
		return func() {} // it has no claims
	}
	return watch.Start(ctx, e.coppice.allConsumers(url).Resource(bindings), watch.Options{
		Name:   "apibindings at " + url,
		Listed: func([]*watch.Object) { e.retryFailing() },
		Changed: func(binding *watch.Object, _ bool) {
			e.mu.Lock()
			defer e.mu.Unlock()
			for _, k := range e.kinds {
				k.wakeConsumer(binding.Annotations[core.ClusterAnnotation])
			}
		},
	}).Stop
}

// SetKinds replaces the kinds. The passes of a kind's old rules have ended before those of its new ones begin.
func (e *Engine) SetKinds(ctx context.Context, kinds map[string]*Kind) {
	var stopped []*runningKind
	e.mu.Lock()
	for name, k := range e.kinds {
		if next := kinds[name]; next == nil || next.Revision != k.Revision {
			stopped = append(stopped, k)
			delete(e.kinds, name)
		}
	}
	e.mu.Unlock()
	for _, k := range stopped {
		k.stop()
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	for name, kind := range kinds {
		if e.kinds[name] == nil {
			e.kinds[name] = e.startKind(ctx, name, kind)
		}
	}
}

// work runs one pass, and arranges the next if it has failed.
func (e *Engine) work(ctx context.Context, t task) {
	k := t.kind
	k.passes.RLock()
	defer k.passes.RUnlock()
	p := k.newPass(t)
	if p == nil || ctx.Err() != nil {
		return
	}
	passCtx, cancel := context.WithTimeout(k.ctx, passTimeout)
	defer cancel()
	start := time.Now()
	err := p.run(passCtx)
	if k.ctx.Err() != nil {
		return
	}
	observePass(k.name, time.Since(start), err)

	e.mu.Lock()
	defer e.mu.Unlock()
	e.interests.keepOnly(t, p.interests)
	if k.noteOutcome(t, err) {
		klog.InfoS("An object cannot be synced, and is tried again", "publishedResource", k.name, "object", t.Ref, "err", err)
	}
}

// retryFailing is for the end of an outage, after which nothing should sit out its back-off.
func (e *Engine) retryFailing() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, k := range e.kinds {
		for ref := range k.failing {
			e.queue.add(task{k, ref}, background)
		}
	}
}

func (e *Engine) onHealth(err error) {
	if err == nil {
		e.retryFailing()
	}
	e.Changed()
}
