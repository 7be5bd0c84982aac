package snapshotapi

import (
	"cmp"
	"errors"
	"fmt"

	jsonv2 "github.com/go-json-experiment/json"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	snapshotv1alpha1 "github.com/coppice-dev/coppice/apis/snapshot/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// batch is the work on one request.
type batch struct {
	*API
	snapshotv1alpha1.Batch
	call  apiserver.Call
	entry *catalog.Entry
	// cluster is the UID of the new LogicalCluster.
	cluster types.UID
	// rights remembers the authorizer's answers.
	rights   map[[3]string]error
	warnings sets.Set[string]
}

var (
	configMaps, secrets = object.BuiltIn("", "configmaps"), object.BuiltIn("", "secrets")
	quotas              = object.BuiltIn("", "resourcequotas")
)

// restore can be repeated: an object that exists already is updated.
func (a *API) restore(call apiserver.Call) (result snapshotv1alpha1.Result, err error) {
	b := &batch{API: a, call: call, rights: map[[3]string]error{}, warnings: sets.New[string]()}
	if b.Batch, err = decodeBody[snapshotv1alpha1.Batch](call); err != nil {
		return result, err
	}
	if len(b.Objects) == 0 && !b.Finish {
		return snapshotv1alpha1.Result{ID: string(call.Cluster)}, a.renewLease(call)
	}
	together, err := b.prepare()
	for left, taken := b.Objects, 0; err == nil && len(left) > 0; left = left[taken:] {
		_, err = kv.Update(call.Reader, func(tx *kv.Tx) error {
			err := requireHidden(tx, call.Cluster)
			for taken = 0; err == nil && taken < len(left) && (taken == 0 || together && tx.HasRoom(len(left[taken]))); taken++ {
				err = b.write(tx, left[taken])
			}
			if err == nil && b.Finish {
				err = a.unhide(tx, call.Cluster)
			}
			return err
		})
		if err != nil {
			break
		}
	}
	return snapshotv1alpha1.Result{ID: string(call.Cluster), Warnings: sets.List(b.warnings)}, err
}

// prepare finds the resource, and reports whether its objects can share transactions.
// They cannot if their hooks write other objects, or if a quota has to count them one by one.
func (b *batch) prepare() (together bool, err error) {
	r, id, name := b.call.Reader, b.call.Cluster, schema.GroupResource(b.Resource)
	if !snapshotv1alpha1.Saves(name) || b.Finish != (name == directory.Resource.GroupResource()) || (b.Finish && len(b.Objects) != 1) {
		return false, apierrors.NewBadRequest(fmt.Sprintf("%.200q cannot be restored in this way", name))
	}
	if _, err := kv.Update(r, func(tx *kv.Tx) error { return requireHidden(tx, id) }); err != nil {
		return false, err
	}
	lc, err := workspace.Cluster(r, b.deps.Clusters, id)
	if err != nil || lc == nil {
		return false, cmp.Or[error](err, &kv.MovingError{Cluster: string(id)})
	}
	if waiting := lc.Annotations[directory.AwaitingManifestsAnnotation]; waiting != "" {
		return false, apierrors.NewTooManyRequests("the workspace lacks the manifests of its type: "+waiting, 1)
	}
	if b.entry, err = b.deps.Catalog.Lookup(r, id, name); err != nil {
		return false, err
	} else if b.entry == nil || b.entry.Resource == (object.Resource{}) || b.entry.Mirror != nil {
		return false, apierrors.NewTooManyRequests(fmt.Sprintf("the workspace does not store %.200q: see its CRDs and bindings", name), 1)
	}
	b.cluster = lc.UID
	limited, err := r.Occupied([]kv.Prefix{quotas.In(id, "")}, 0)
	return len(limited) == 0 && (b.isUsers() || b.entry.Resource == configMaps || b.entry.Resource == secrets), err
}

// isUsers reports a resource whose status no part of the server writes.
func (b *batch) isUsers() bool {
	return !b.entry.Resource.IsBuiltIn() && !apiexport.IsRootResource(b.entry)
}

func (b *batch) write(tx *kv.Tx, text []byte) error {
	w, err := b.decode(text)
	if err != nil || (object.Terminating(w.meta) && !b.Finish) {
		return err
	}
	ref := b.entry.Resource.Ref(b.call.Cluster, w.meta.GetNamespace(), w.meta.GetName())
	old, err := b.deps.Objects.Get(&tx.Reader, ref)
	if err != nil {
		return err
	}
	b.renew(w.object)
	var next *object.Stored
	if err = w.admit(old); err == nil {
		next, err = storageOf(w.endpoint).Encode(ref, w.object)
	}
	if err == nil {
		err = b.deps.Objects.WriteForClient(tx, old, next)
	}
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok && ref.Namespace != "" {
		named := &apierrors.StatusError{ErrStatus: refusal.ErrStatus}
		named.ErrStatus.Message = fmt.Sprintf("in the namespace %q: %s", ref.Namespace, refusal.ErrStatus.Message)
		return named
	}
	return err
}

// decode reads an object in the version that it has been saved in.
func (b *batch) decode(text []byte) (*write, error) {
	invalid := func(cause error) error {
		return apierrors.NewBadRequest(fmt.Sprintf("one of the %s cannot be read: %v", b.entry.GroupResource(), cause))
	}
	var typed metav1.TypeMeta
	if err := jsonv2.Unmarshal(text, &typed); err != nil {
		return nil, invalid(err)
	}
	kind := typed.GroupVersionKind()
	endpoint, err := endpointOf(b.call.Reader, b.entry, kind.Version, "")
	if err != nil {
		return nil, err
	} else if endpoint == nil || endpoint.Store == nil || endpoint.Scope.Kind != kind {
		return nil, invalid(fmt.Errorf("%.200q is not served", kind))
	}
	scope := endpoint.Scope
	media, _ := runtime.SerializerInfoForMediaType(scope.Serializer.SupportedMediaTypes(), runtime.ContentTypeJSON)
	decoded, _, err := scope.Serializer.DecoderToVersion(media.Serializer, scope.HubGroupVersion).Decode(text, &kind, endpoint.Store.New())
	if err != nil {
		return nil, invalid(err)
	}
	w := &write{batch: b, endpoint: endpoint, object: decoded, meta: decoded.(metav1.Object)}
	if name, namespace := w.meta.GetName(), w.meta.GetNamespace(); name == "" || (namespace != "") != b.entry.Namespaced ||
		len(content.IsPathSegmentName(name))+len(content.IsPathSegmentName(namespace)) > 0 {
		return nil, invalid(fmt.Errorf("%.300q cannot name one", namespace+"/"+name))
	}
	return w, nil
}
