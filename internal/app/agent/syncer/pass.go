package syncer

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/watch"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// pass is one look at one original.
type pass struct {
	task
	agent string
	// url is where its workspace is served.
	url                string
	cluster, workspace dynamic.Interface
	interests          []interest

	// The rest is for a sync target. known is what the watch had told of the original when the pass began.
	known knownOriginal
	// leavesStatus is set if the original's status is not this target's to write.
	leavesStatus bool
	// failures are the Problems of the copy's pods. The tenant hears of them, but the pass has not failed.
	failures error
}

// newPass returns nil if there is nothing to do, or if a watch will wake the task when there is.
func (k *runningKind) newPass(t task) *pass {
	e := k.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	url, known := k.locate(t.Ref)
	if url == "" {
		url = k.deleted[t.Ref].url
	}
	switch {
	case k.ctx.Err() != nil || k.copies == nil:
		return nil
	case k.shards[url] == nil:
		// The original is nowhere to be seen, which proves nothing. Any copy stays, as an orphan.
		delete(k.deleted, t.Ref)
		e.interests.keepOnly(t, nil)
		k.noteOutcome(t, nil)
		return nil
	}
	if err := k.shards[url].watch.Err(); err != nil && !errors.Is(err, watch.ErrStarting) {
		k.noteOutcome(t, err) // the workers are kept for the shards that answer
		return nil
	}
	return &pass{task: t, agent: e.Agent, url: url, cluster: e.cluster.objects, known: known}
}

func (p *pass) run(ctx context.Context) (err error) {
	if p.workspace, err = p.kind.engine.coppice.consumer(p.url, p.Cluster); err != nil {
		return err
	}
	original, err := find(ctx, p.originals(), p.Name)
	if err != nil {
		return err
	}
	done, err := p.removeIfDeleted(ctx, original)
	switch {
	case err != nil || !done:
		return err
	case original == nil && p.kind.Placed != nil:
		p.leftView()
		return nil
	case original == nil:
		return nil
	case p.kind.isNamespaces():
		return p.syncPlaced(ctx, original) // the tenant hears of a failure from the objects in it
	case p.kind.Placed != nil:
		err = p.syncPlaced(ctx, original)
	default:
		err = p.sync(ctx, original)
	}
	return errors.Join(err, p.tellTenant(ctx, original, errors.Join(err, p.failures)))
}

// finalize returns the original with the agent's finalizer.
func (p *pass) finalize(ctx context.Context, original *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	finalizer := p.kind.finalizer(p.agent)
	if slices.Contains(original.GetFinalizers(), finalizer) {
		return original, nil
	}
	return metadataPatch{Finalizers: new(append(original.GetFinalizers(), finalizer))}.send(ctx, p.originals(), original)
}

// sync keeps the finalizer on an original from before its copy is made until all that was made for it has gone.
func (p *pass) sync(ctx context.Context, original *unstructured.Unstructured) error {
	id := identity{p.Ref, original.GetUID()}
	_, hasCopy := p.kind.knownCopy(id)
	accepted := hasCopy || slices.Contains(original.GetFinalizers(), p.kind.finalizer(p.agent))
	wanted := original.GetDeletionTimestamp() == nil
	if wanted && !p.kind.Rules.Syncs {
		return nil
	}
	if wanted {
		var err error
		if wanted, err = p.passesFilter(ctx, original); err != nil {
			return err
		}
	}
	if !wanted {
		if !accepted {
			return nil
		}
		return p.release(ctx, original)
	}

	consumer, err := p.consumer(ctx)
	if err == nil {
		original, err = p.finalize(ctx, original)
	}
	if err != nil {
		return err
	}
	var existing *unstructured.Unstructured
	if accepted {
		if existing, err = p.findCopy(ctx, id); err != nil {
			return err
		}
	}
	current, err := p.writeCopy(ctx, consumer, original, existing)
	switch {
	case err != nil && existing != nil:
		// Related objects stay as they are, since the two sides may now disagree on their names.
		return errors.Join(err, p.bringStatus(ctx, original, existing))
	case err != nil || current == nil:
		return err
	}

	// Related objects come first, so that a tenant who sees Ready also finds the Secret.
	next, err := p.statusOf(original, current).result()
	if err != nil {
		return err
	}
	errRelated := p.syncRelated(ctx, rules.Primary{Consumer: consumer, Original: next, Copy: current})
	return errors.Join(errRelated, p.bringStatus(ctx, original, current))
}

func (p *pass) objects(side v1alpha1.Side, resource schema.GroupVersionResource, namespace string) dynamic.ResourceInterface {
	if side == v1alpha1.Service {
		return p.cluster.Resource(resource).Namespace(namespace)
	}
	return p.workspace.Resource(resource).Namespace(namespace)
}

func (p *pass) originals() dynamic.ResourceInterface {
	return p.objects(v1alpha1.Workspace, p.kind.Exported.Resource, p.Namespace)
}

func (p *pass) copies(namespace string) dynamic.ResourceInterface {
	return p.objects(v1alpha1.Service, p.kind.Source.Resource, namespace)
}

// passesFilter fails if it cannot read the namespace, since an object that does not pass loses its copy.
func (p *pass) passesFilter(ctx context.Context, original *unstructured.Unstructured) (bool, error) {
	filter := p.kind.Rules
	if _, cameFromCluster := p.relatedOwnerOf(v1alpha1.Workspace, original); cameFromCluster {
		return false, nil // or copies of copies would go round
	}
	if !filter.Objects.Matches(labels.Set(original.GetLabels())) {
		return false, nil
	}
	if filter.Namespaces.Empty() || p.Namespace == "" {
		return true, nil
	}
	p.follow(v1alpha1.Workspace, namespaces, "", p.Namespace)
	namespace, err := p.workspace.Resource(namespaces).Get(ctx, p.Namespace, metav1.GetOptions{})
	if err != nil {
		return false, needsClaim(namespaces, err)
	}
	return filter.Namespaces.Matches(labels.Set(namespace.GetLabels())), nil
}

func (p *pass) consumer(ctx context.Context) (rules.Consumer, error) {
	consumer := rules.Consumer{ID: p.Cluster}
	if !p.kind.Rules.NeedsPaths {
		return consumer, nil
	}
	logicalCluster, err := p.workspace.Resource(logicalClusters).Get(ctx, "cluster", metav1.GetOptions{})
	if err != nil {
		return consumer, needsClaim(logicalClusters, err)
	}
	consumer.Path = logicalCluster.GetAnnotations()[core.PathAnnotation]
	return consumer, nil
}

// needsClaim explains why a read in the workspace was refused, or did not find what must be there.
func needsClaim(resource schema.GroupVersionResource, err error) error {
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return fault.Problemf(claimNotAccepted, "the provider needs access to %s: accept that claim in the APIBinding",
			resource.GroupResource())
	}
	return err
}
