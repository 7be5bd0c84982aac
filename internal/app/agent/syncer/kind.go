package syncer

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/publish"
	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/watch"
)

// Kind is a PublishedResource whose rules have been compiled, and whose resources have been found.
type Kind struct {
	// Revision differs if anything else does.
	Revision         string
	Source, Exported publish.Endpoint
	BuiltIn          bool
	Rules            *rules.Rules
	// Related describes the related resources of the service cluster.
	Related map[schema.GroupVersionResource]publish.Endpoint
	// Placed is nil for a PublishedResource.
	Placed *Placed
}

// resource names the kind for as long as consumers know it by the same name.
func (k *Kind) resource() string { return k.Exported.Resource.GroupResource().String() }

// copyLabels select all copies of the kind.
func (k *Kind) copyLabels(agent string) labels.Set {
	return labels.Set{v1alpha1.AgentLabel: agent, v1alpha1.ResourceLabel: rules.Hash(k.resource())}
}

// runningKind knows which originals and copies exist. The engine's lock guards its maps.
type runningKind struct {
	*Kind
	name   string
	engine *Engine
	ctx    context.Context
	cancel context.CancelFunc
	// passes is held for reading by each pass.
	passes sync.RWMutex

	shards    map[string]*shard // by URL
	copyWatch *watch.Watch
	copies    map[identity]knownCopy // nil before the first list
	// deleted has the originals that the server has reported as deleted while they had a copy.
	deleted map[Ref]deletion
	failing map[Ref]*failure
	// discovered describes the related resources of the workspaces.
	discovered map[schema.GroupVersionResource]publish.Endpoint
}

// shard has the originals that one URL shows.
type shard struct {
	watch     *watch.Watch
	originals map[string]map[types.NamespacedName]knownOriginal // by consumer
}

type knownOriginal struct {
	uid             types.UID
	resourceVersion string
}

// identity tells an original from any other, earlier ones of the same name included.
type identity struct {
	Ref
	UID types.UID `json:"uid,omitempty"`
}

type knownCopy struct {
	place           types.NamespacedName
	resourceVersion string
}

type deletion struct {
	uid types.UID
	url string
}

func (r Ref) local() types.NamespacedName {
	return types.NamespacedName{Namespace: r.Namespace, Name: r.Name}
}

func refOf(original *watch.Object) Ref {
	return Ref{original.Annotations[core.ClusterAnnotation], original.Namespace, original.Name}
}

func (e *Engine) newKind(name string, kind *Kind) *runningKind {
	return &runningKind{
		Kind: kind, name: name, engine: e, shards: map[string]*shard{}, deleted: map[Ref]deletion{}, failing: map[Ref]*failure{},
		discovered: map[schema.GroupVersionResource]publish.Endpoint{},
	}
}

func (e *Engine) startKind(ctx context.Context, name string, kind *Kind) *runningKind {
	k := e.newKind(name, kind)
	k.ctx, k.cancel = context.WithCancel(ctx)
	k.copyWatch = watch.Start(k.ctx, e.cluster.metadata.Resource(k.Source.Resource), watch.Options{
		Name: "copies of " + k.resource(), Labels: k.copyLabels(e.Agent).String(), Annotation: v1alpha1.OwnerAnnotation,
		Listed: k.copiesListed, Changed: k.copyChanged, Health: e.onHealth,
	})
	for url := range e.endpoints {
		k.addEndpoint(url)
	}
	return k
}

// stop returns when no pass runs any longer. It needs the engine's lock to be free.
func (k *runningKind) stop() {
	k.cancel()
	k.passes.Lock()
	defer k.passes.Unlock()
	k.engine.mu.Lock()
	defer k.engine.mu.Unlock()
	k.engine.interests.dropKind(k)
	for _, f := range k.failing {
		f.retry.Stop()
	}
	forgetMetrics(k.name)
}

func (k *runningKind) addEndpoint(url string) {
	s := &shard{}
	k.shards[url] = s
	s.watch = watch.Start(k.ctx, k.engine.coppice.allConsumers(url).Resource(k.Exported.Resource), watch.Options{
		Name: k.resource() + " at " + url, Annotation: core.ClusterAnnotation, Health: k.engine.onHealth,
		Listed:  func(all []*watch.Object) { k.originalsListed(s, all) },
		Changed: func(original *watch.Object, deleted bool) { k.originalChanged(s, url, original, deleted) },
	})
}

func (k *runningKind) dropEndpoint(url string) {
	s := k.shards[url]
	s.watch.Stop()
	delete(k.shards, url)
	s.each(func(ref Ref) { k.wake(ref, background) }) // which forgets them, or finds them on another shard
}

func (k *runningKind) wake(ref Ref, p priority) { k.engine.queue.add(task{k, ref}, p) }

func (k *runningKind) wakeConsumer(cluster string) {
	for _, s := range k.shards {
		for name := range s.originals[cluster] {
			k.wake(Ref{cluster, name.Namespace, name.Name}, background)
		}
	}
}

func (s *shard) each(visit func(Ref)) {
	for cluster, originals := range s.originals {
		for name := range originals {
			visit(Ref{cluster, name.Namespace, name.Name})
		}
	}
}

func (s *shard) put(original *watch.Object) {
	ref := refOf(original)
	if s.originals[ref.Cluster] == nil {
		s.originals[ref.Cluster] = map[types.NamespacedName]knownOriginal{}
	}
	s.originals[ref.Cluster][ref.local()] = knownOriginal{original.UID, original.ResourceVersion}
}

func (s *shard) remove(ref Ref) {
	delete(s.originals[ref.Cluster], ref.local())
	if len(s.originals[ref.Cluster]) == 0 {
		delete(s.originals, ref.Cluster)
	}
}

// forgetMoved drops what another shard has last shown of an original. A workspace that moves away sends no event,
// and its resource versions are higher on its new shard.
func (k *runningKind) forgetMoved(from *shard, original *watch.Object) {
	ref := refOf(original)
	for _, s := range k.shards {
		known, has := s.originals[ref.Cluster][ref.local()]
		if !has || s == from {
			continue
		}
		if order, err := resourceversion.CompareResourceVersion(known.resourceVersion, original.ResourceVersion); err == nil && order < 0 {
			s.remove(ref)
		}
	}
}

// locate returns the URL that shows an original, or "".
func (k *runningKind) locate(ref Ref) (url string, _ knownOriginal) {
	for url, s := range k.shards {
		if known, ok := s.originals[ref.Cluster][ref.local()]; ok {
			return url, known
		}
	}
	return "", knownOriginal{}
}

func (k *runningKind) originalsListed(s *shard, all []*watch.Object) {
	k.engine.mu.Lock()
	defer k.engine.mu.Unlock()
	old := *s
	s.originals = map[string]map[types.NamespacedName]knownOriginal{}
	for _, original := range all {
		s.put(original)
		k.forgetMoved(s, original)
	}
	for _, list := range []*shard{&old, s} {
		list.each(func(ref Ref) {
			if old.originals[ref.Cluster][ref.local()] != s.originals[ref.Cluster][ref.local()] {
				k.wake(ref, background)
			}
		})
	}
	k.engine.Changed()
}

func (k *runningKind) originalChanged(s *shard, url string, original *watch.Object, deleted bool) {
	k.engine.mu.Lock()
	defer k.engine.mu.Unlock()
	ref := refOf(original)
	if !deleted {
		s.put(original)
		k.forgetMoved(s, original)
	} else {
		s.remove(ref)
		if _, hasCopy := k.copies[identity{ref, original.UID}]; hasCopy {
			k.deleted[ref] = deletion{original.UID, url}
		}
	}
	k.wake(ref, urgent)
	k.engine.Changed()
}

func (k *runningKind) copiesListed(all []*watch.Object) {
	k.engine.mu.Lock()
	defer k.engine.mu.Unlock()
	old := k.copies
	k.copies = map[identity]knownCopy{}
	for _, object := range all {
		if original, ok := k.originalOf(object); ok {
			k.copies[original] = knownCopy{placeOf(object), object.ResourceVersion}
		}
	}
	if old == nil {
		for _, s := range k.shards {
			s.each(func(ref Ref) { k.wake(ref, background) })
		}
	}
	for _, list := range []map[identity]knownCopy{old, k.copies} {
		for original := range list {
			if old[original] != k.copies[original] {
				k.wake(original.Ref, background)
			}
		}
	}
	k.engine.Changed()
}

func (k *runningKind) copyChanged(object *watch.Object, deleted bool) {
	original, ok := k.originalOf(object)
	if !ok {
		return
	}
	k.engine.mu.Lock()
	defer k.engine.mu.Unlock()
	if !deleted && (object.DeletionTimestamp == nil || !k.isNamespaces()) { // a namespace that is going counts as gone
		k.copies[original] = knownCopy{placeOf(object), object.ResourceVersion}
	} else if k.copies[original].place == placeOf(object) {
		delete(k.copies, original)
	}
	k.wake(original.Ref, urgent)
	k.engine.Changed()
}
