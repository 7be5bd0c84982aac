package dispatch

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// fixedInformer is as much of an informer as the upstream plugins call. Its content never changes, and it never runs.
type fixedInformer struct {
	cache.SharedIndexInformer
	content cache.Indexer
}

func (fixedInformer) HasSynced() bool             { return true }
func (f fixedInformer) GetIndexer() cache.Indexer { return f.content }

func (fixedInformer) AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return fixedRegistration{}, nil
}

type fixedRegistration struct {
	cache.ResourceEventHandlerRegistration
}

func (fixedRegistration) HasSynced() bool { return true }

// preload has the factory answer with these objects for the type of sample.
func preload(factory informers.SharedInformerFactory, sample runtime.Object, objects ...runtime.Object) error {
	content := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	for _, obj := range objects {
		if err := content.Add(obj); err != nil {
			return err
		}
	}
	factory.InformerFor(sample, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
		return fixedInformer{content: content}
	})
	return nil
}
