package syncer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/watch"
)

// Orphan is a copy whose original is in no consumer of the export.
type Orphan struct {
	Copy     types.NamespacedName
	Original Ref

	kind *Kind
	uid  types.UID
	// url is empty if the workspace is a consumer no longer.
	url string
}

// Orphans reads both sides afresh, and fails unless all of it could be read.
// It reads the copies first, so that one which is being made is not taken for an orphan.
func (e *Engine) Orphans(ctx context.Context, kind *Kind, endpoints func(context.Context) ([]string, error)) ([]Orphan, error) {
	k, orphans := e.newKind("", kind), map[identity]Orphan{}
	err := each(ctx, e.cluster.metadata.Resource(k.Source.Resource), k.copyLabels(e.Agent).String(), func(object *watch.Object) error {
		if id, ok := k.originalOf(object); ok {
			orphans[id] = Orphan{Copy: placeOf(object), Original: id.Ref, kind: kind, uid: id.UID}
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("cannot list the copies: %w", err)
	}
	urls, err := endpoints(ctx)
	if err != nil {
		return nil, err
	}
	consumers := map[string]string{}
	for _, url := range urls {
		all := e.coppice.allConsumers(url)
		errOriginals := each(ctx, all.Resource(k.Exported.Resource), "", func(original *watch.Object) error {
			delete(orphans, identity{refOf(original), original.UID})
			return nil
		})
		var errBindings error
		if !e.ForTarget { // which makes nothing in a workspace
			errBindings = each(ctx, all.Resource(bindings), "", func(binding *watch.Object) error {
				consumers[binding.Annotations[core.ClusterAnnotation]] = url
				return nil
			})
		}
		if err := cmp.Or(errOriginals, errBindings); err != nil {
			return nil, fmt.Errorf("cannot list the originals at %s, so any copy may have one: %w", url, err)
		}
	}
	sorted := slices.SortedFunc(maps.Values(orphans), func(a, b Orphan) int { return cmp.Compare(a.Copy.String(), b.Copy.String()) })
	for i := range sorted {
		sorted[i].url = consumers[sorted[i].Original.Cluster]
	}
	return sorted, nil
}

// Prune deletes an orphan, and all that was made with it. While it reports false, finalizers keep the copy, and it must be called again.
func (e *Engine) Prune(ctx context.Context, orphan Orphan) (done bool, err error) {
	p := &pass{task: task{e.newKind("", orphan.kind), orphan.Original}, agent: e.Agent, url: orphan.url, cluster: e.cluster.objects}
	if orphan.url != "" {
		if p.workspace, err = e.coppice.consumer(orphan.url, p.Cluster); err != nil {
			return false, err
		}
	}
	remaining, err := p.remove(ctx, identity{orphan.Original, orphan.uid}, metav1.DeletePropagationBackground)
	return err == nil && remaining == nil, err
}
