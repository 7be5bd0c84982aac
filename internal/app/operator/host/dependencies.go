package host

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// Dependencies remember what each object's last reconciliation has read, found
// or not, and reconcile it again when any of that changes. One controller has one.
type Dependencies struct {
	scheme *runtime.Scheme

	mu      sync.Mutex
	readers map[dependency]sets.Set[reconcile.Request]
	reads   map[reconcile.Request][]dependency
}

// dependency is an object, or without a name all of a kind in a namespace.
type dependency struct {
	kind schema.GroupKind
	client.ObjectKey
}

func newDependencies(scheme *runtime.Scheme) *Dependencies {
	return &Dependencies{scheme: scheme, readers: map[dependency]sets.Set[reconcile.Request]{}, reads: map[reconcile.Request][]dependency{}}
}

// Watch has the controller follow the kinds. Only their metadata is cached.
func (d *Dependencies) Watch(b *builder.Builder, kinds ...schema.GroupVersionKind) *builder.Builder {
	for _, kind := range kinds {
		b = b.WatchesMetadata(Metadata(kind),
			handler.EnqueueRequestsFromMapFunc(func(_ context.Context, changed client.Object) []reconcile.Request {
				one := dependency{kind.GroupKind(), client.ObjectKeyFromObject(changed)}
				all := dependency{one.kind, client.ObjectKey{Namespace: one.Namespace}}
				d.mu.Lock()
				defer d.mu.Unlock()
				return d.readers[one].Union(d.readers[all]).UnsortedList()
			}))
	}
	return b
}

// Metadata returns an empty object through which the metadata of a kind is read.
func Metadata(kind schema.GroupVersionKind) *metav1.PartialObjectMetadata {
	obj := &metav1.PartialObjectMetadata{}
	obj.SetGroupVersionKind(kind)
	return obj
}

// Track forgets what the request has read so far, and returns a client that notes what it reads from now on.
func (d *Dependencies) Track(request reconcile.Request, c client.Client) client.Client {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, read := range d.reads[request] {
		if d.readers[read].Delete(request).Len() == 0 {
			delete(d.readers, read)
		}
	}
	delete(d.reads, request)
	return tracker{c, d, request}
}

type tracker struct {
	client.Client
	dependencies *Dependencies
	request      reconcile.Request
}

// Get notes the object before it reads, so that no change falls between the two.
func (t tracker) Get(ctx context.Context, key client.ObjectKey, obj client.Object, options ...client.GetOption) error {
	kind, err := apiutil.GVKForObject(obj, t.dependencies.scheme)
	if err != nil {
		return err
	}
	t.note(dependency{kind.GroupKind(), key})
	return t.Client.Get(ctx, key, obj, options...)
}

// List notes the whole kind in the namespace.
func (t tracker) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	kind, err := apiutil.GVKForObject(list, t.dependencies.scheme)
	if err != nil {
		return err
	}
	kind.Kind = kind.Kind[:len(kind.Kind)-len("List")]
	t.note(dependency{kind.GroupKind(), client.ObjectKey{Namespace: (&client.ListOptions{}).ApplyOptions(options).Namespace}})
	return t.Client.List(ctx, list, options...)
}

func (t tracker) note(read dependency) {
	d := t.dependencies
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.readers[read] == nil {
		d.readers[read] = sets.New[reconcile.Request]()
	}
	d.readers[read].Insert(t.request)
	d.reads[t.request] = append(d.reads[t.request], read)
}
