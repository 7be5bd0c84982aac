package syncer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/watch"
)

// Abandon takes an agent's finalizer off all originals of a resource that it syncs no longer, so that they can be deleted.
// Their copies stay. One failure does not stop the rest.
func Abandon(
	ctx context.Context, coppice *rest.Config, agent string, resource schema.GroupVersionResource, urls []string,
) (failures error) {
	s, err := newServer(coppice)
	if err != nil {
		return err
	}
	for _, url := range urls {
		if err := CheckEndpoint(url); err != nil {
			return err
		}
		var first error
		err := each(ctx, s.allConsumers(url).Resource(resource), "", func(original *watch.Object) error {
			if slices.Contains(original.Finalizers, v1alpha1.Finalizer(agent)) {
				first = cmp.Or(first, s.abandon(ctx, url, agent, resource, refOf(original)))
			}
			return nil
		})
		if err != nil {
			// It is not wrapped, since the command line's advice for a failed dial would hide the URL.
			err = fmt.Errorf("the %s at %s cannot be listed (%s)", resource.Resource, url, err.Error())
		}
		failures = errors.Join(failures, err, first)
	}
	return failures
}

func (s *server) abandon(ctx context.Context, url, agent string, resource schema.GroupVersionResource, ref Ref) error {
	consumer, err := s.consumer(url, ref.Cluster)
	if err != nil {
		return err
	}
	originals := consumer.Resource(resource).Namespace(ref.Namespace)
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		original, err := find(ctx, originals, ref.Name)
		if err != nil || original == nil {
			return err
		}
		return removeFinalizer(ctx, originals, original, v1alpha1.Finalizer(agent))
	})
	if err != nil {
		return fmt.Errorf("the finalizer stays on %s %s: %w", resource.Resource, ref, err)
	}
	return nil
}
