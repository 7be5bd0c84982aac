package gc

import (
	"bytes"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Each owner reference has the key i/owner/<cluster>/<hash of the owner's UID>/<b or n>/<the dependent's key>.
var ownerIndex = kv.Indexes.In("owner")

const (
	blockingSegment    = "b"
	nonBlockingSegment = "n"
	// ownerSegments come before the dependent's key.
	ownerSegments = 3
)

func hashOf(uid types.UID) string { return kv.Hash(string(uid)) }

func dependentsOf(cluster logicalcluster.ID, uid types.UID) kv.Prefix {
	return ownerIndex.In(string(cluster), hashOf(uid))
}

func blockersOf(cluster logicalcluster.ID, uid types.UID) kv.Prefix {
	return dependentsOf(cluster, uid).In(blockingSegment)
}

func dependentAt(key kv.Key) object.Ref {
	return object.RefOf(kv.Objects.Key(ownerIndex.Split(key)[ownerSegments:]...))
}

func blocks(reference metav1.OwnerReference) bool {
	return reference.BlockOwnerDeletion != nil && *reference.BlockOwnerDeletion
}

// IndexByOwner returns one key for each of the owners of an object.
func IndexByOwner(stored *object.Stored) ([]kv.Key, error) {
	references, err := ownerReferences(stored)
	var keys []kv.Key
	for _, reference := range references {
		segment := nonBlockingSegment
		if blocks(reference) {
			segment = blockingSegment
		}
		keys = append(keys, dependentsOf(stored.Cluster, reference.UID).In(segment).Key(kv.Objects.Split(stored.Key())...))
	}
	return keys, err
}

// ownerReferences returns none for nil. It parses no JSON that cannot hold any.
func ownerReferences(stored *object.Stored) ([]metav1.OwnerReference, error) {
	if stored == nil || (stored.Encoding == object.JSON && !bytes.Contains(stored.Data, []byte(`"ownerReferences"`))) {
		return nil, nil
	}
	meta, err := stored.Meta()
	if err != nil {
		return nil, err
	}
	return meta.OwnerReferences, nil
}

// findOwner looks only in the dependent's own workspace. It also returns the object that has the owner's name, if any.
func (c *Collector) findOwner(r *kv.Reader, dependent object.Ref, reference metav1.OwnerReference) (ownerState, *object.Stored, error) {
	entry, err := c.entryOf(r, dependent.Cluster, schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind).GroupKind())
	if err != nil || entry == nil {
		return unserved, nil, err
	}
	namespace := ""
	if entry.Namespaced {
		namespace = dependent.Namespace
		if namespace == "" {
			return unreachable, nil, nil
		}
	}
	owner, err := c.objects.Get(r, entry.Resource.Ref(dependent.Cluster, namespace, reference.Name))
	if err != nil {
		return present, nil, err
	}
	if owner == nil {
		return absent, nil, nil
	}
	meta, err := owner.Meta()
	if err != nil {
		return present, nil, err
	}
	return stateOf(reference, meta), owner, nil
}

// entryOf returns the stored resource that has the kind, or nil.
func (c *Collector) entryOf(r *kv.Reader, cluster logicalcluster.ID, kind schema.GroupKind) (*catalog.Entry, error) {
	return c.catalog.Find(r, cluster, func(entry *catalog.Entry) bool {
		return entry.Group == kind.Group && entry.Names.Kind == kind.Kind && entry.Resource != (object.Resource{}) && entry.Mirror == nil
	})
}
