package dispatch

import (
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/informers/admissionregistration"
	"k8s.io/client-go/informers/core"
	"k8s.io/client-go/informers/internalinterfaces"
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

// fixedFactory is as much of a factory as the upstream plugins call. client-go's own would
// link an informer for each of Kubernetes' kinds into the program, which takes megabytes.
type fixedFactory struct {
	informers.SharedInformerFactory
	// configurations are all of one type. There are no objects of any other.
	configurations cache.Indexer
	holds          reflect.Type
}

func newFixedFactory(configurations []runtime.Object) (*fixedFactory, error) {
	f := &fixedFactory{configurations: newIndexer(), holds: reflect.TypeOf(configurations[0])}
	for _, configuration := range configurations {
		if err := f.configurations.Add(configuration); err != nil {
			return nil, err
		}
	}
	return f, nil
}

func newIndexer() cache.Indexer { return cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil) }

func (f *fixedFactory) InformerFor(sample runtime.Object, _ internalinterfaces.NewInformerFunc) cache.SharedIndexInformer {
	if reflect.TypeOf(sample) == f.holds {
		return fixedInformer{content: f.configurations}
	}
	return fixedInformer{content: newIndexer()}
}

func (f *fixedFactory) Core() core.Interface { return core.New(f, "", nil) }

func (f *fixedFactory) Admissionregistration() admissionregistration.Interface {
	return admissionregistration.New(f, "", nil)
}
