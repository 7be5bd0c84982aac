package dispatch

import (
	"context"

	v1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/kube/admissionregistration"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// params reads a policy's parameters from the policy's own workspace, as a
// client's GET would. To the dispatchers it is an informer and its listers.
type params struct {
	write     *write
	entry     *catalog.Entry
	kind      schema.GroupVersionKind
	storage   readable
	namespace string
	// mirror is nil unless the parameters are a cached resource.
	mirror *object.Mirror
}

type readable interface {
	rest.Getter
	rest.Lister
}

// findParams returns nil if the policy's workspace stores no such kind, or is on another shard: parameters are not copied.
func (w *write) findParams(paramKind *v1.ParamKind) (*params, error) {
	if !w.plugin.deps.Placement.Owns(w.owner) {
		return nil, nil
	}
	kind := schema.FromAPIVersionAndKind(paramKind.APIVersion, paramKind.Kind)
	entry, err := admissionregistration.FindKind(w.plugin.deps.Catalog, w.reader, w.owner, kind)
	if err != nil || entry == nil {
		return nil, err
	}
	implementation, err := entry.Load(w.reader)
	if err != nil {
		return nil, err
	}
	endpoint, err := implementation.Endpoint(kind.Version, "")
	if err != nil || endpoint == nil {
		return nil, err
	}
	storage, ok := endpoint.Storage.(readable)
	if !ok {
		return nil, nil
	}
	found := &params{write: w, entry: entry, kind: kind, storage: storage}
	if entry.Mirror != nil {
		found.mirror, err = entry.Mirror(w.reader)
	}
	return found, err
}

func (p *params) scope() meta.RESTScope {
	if p.entry.Namespaced {
		return meta.RESTScopeNamespace
	}
	return meta.RESTScopeRoot
}

func (*params) Informer() cache.SharedIndexInformer { return fixedInformer{} }
func (p *params) Lister() cache.GenericLister       { return p }

func (p *params) ByNamespace(namespace string) cache.GenericNamespaceLister {
	narrowed := *p
	narrowed.namespace = namespace
	return &narrowed
}

func (p *params) context() context.Context {
	ctx := request.WithNamespace(logicalcluster.With(p.write.ctx, p.write.owner), p.namespace)
	target := &object.Target{Resource: p.entry.Resource, Cluster: p.write.owner}
	if p.mirror != nil {
		target.Reflect(p.mirror)
	}
	return object.WithTarget(ctx, target)
}

func (p *params) Get(name string) (runtime.Object, error) {
	obj, err := p.storage.Get(p.context(), name, &metav1.GetOptions{})
	if err != nil {
		return nil, p.classify(err)
	}
	obj.GetObjectKind().SetGroupVersionKind(p.kind)
	return obj, nil
}

func (p *params) List(selector labels.Selector) ([]runtime.Object, error) {
	list, err := p.storage.List(p.context(), &internalversion.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, p.classify(err)
	}
	all, err := meta.ExtractList(list)
	for _, obj := range all {
		obj.GetObjectKind().SetGroupVersionKind(p.kind)
	}
	return all, err
}

// classify leaves to the failure policy all errors but an outage of the store.
func (p *params) classify(err error) error {
	if err = object.APIError(err); apierrors.IsServiceUnavailable(err) || apierrors.IsTimeout(err) {
		return p.write.fail(err)
	}
	return err
}
