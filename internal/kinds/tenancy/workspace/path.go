package workspace

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// TakePath writes the key through which a new cluster's path resolves.
func TakePath(tx *kv.Tx, key kv.Key, id logicalcluster.ID) error {
	if taken, err := tx.Get(key); err != nil {
		return err
	} else if taken != nil {
		return apierrors.NewConflict(directory.Resource.GroupResource(), core.LogicalClusterName,
			fmt.Errorf("the path %s is in use", kv.Paths.Split(key)[0]))
	}
	tx.Put(key, []byte(id))
	return nil
}

// HoldsPath reports whether a path's key leads to the cluster.
func HoldsPath(tx *kv.Tx, key kv.Key, id logicalcluster.ID) (bool, error) {
	entry, err := tx.Get(key)
	return entry != nil && string(entry.Value) == string(id), err
}

// FreePath leaves alone a path that has passed to another cluster.
func FreePath(tx *kv.Tx, key kv.Key, id logicalcluster.ID) error {
	held, err := HoldsPath(tx, key, id)
	if held {
		tx.Delete(key)
	}
	return err
}

// PathKeyOf reports that the root and homes need no key: their paths spell their ids.
func PathKeyOf(lc *core.LogicalCluster) (key kv.Key, needed bool) {
	path := logicalcluster.Path(lc.Annotations[core.PathAnnotation])
	_, needed = path.Parent()
	return directory.PathKey(path), needed
}
