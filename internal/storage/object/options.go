package object

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"
)

// RESTOptions puts a Storage under an upstream registry. The registry copies the
// results of dry runs with wire, since they never reach the Storage.
func (s *Store) RESTOptions(codec Codec, wire runtime.Codec) generic.RESTOptionsGetter {
	return restOptions{s, codec, wire}
}

type restOptions struct {
	objects *Store
	codec   Codec
	wire    runtime.Codec
}

func (o restOptions) GetRESTOptions(resource schema.GroupResource, _ runtime.Object) (generic.RESTOptions, error) {
	return generic.RESTOptions{
		StorageConfig:           (&storagebackend.Config{Codec: o.wire}).ForResource(resource),
		ResourcePrefix:          resource.Resource,
		DeleteCollectionWorkers: 4,
		EnableGarbageCollection: true,
		Decorator: func(_ *storagebackend.ConfigForResource, prefix string, _ func(runtime.Object) (string, error),
			newObject, _ func() runtime.Object, _ storage.AttrFunc, _ storage.IndexerFuncs, _ *cache.Indexers,
		) (storage.Interface, factory.DestroyFunc, error) {
			return &Storage{
				Objects: o.objects, Prefix: prefix, Codec: o.codec, New: newObject, BookmarkEvery: bookmarkEvery,
			}, func() {}, nil
		},
	}, nil
}
