package gc

import (
	"context"
	"errors"
	"strings"

	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// IsDamaged reports whether a value fails its checksum, or is an object that is not well formed.
func IsDamaged(r *kv.Reader, objects *object.Store, key kv.Key) (bool, error) {
	entry, err := r.Get(key)
	if _, _, isObject := object.PlaceOf(key); isObject && err == nil {
		_, err = objects.Open(r.Context(), entry)
	}
	if kv.IsDamage(err) {
		return true, nil
	}
	return false, err
}

// ForcedDeletionKey exists once a damaged binding or LogicalCluster has been deleted. What it had may then have outlived it.
var ForcedDeletionKey = kv.Meta.Key("forced-deletion")

func mayBeContainer(key kv.Key) bool {
	resource, _, _ := object.PlaceOf(key)
	return kv.Packs.Contains(key) || (resource.IsBuiltIn() && (resource.Name == "apibindings" || resource.Name == "logicalclusters"))
}

// DeleteDamaged deletes a value only if it is damaged. No finalizer, admission or hook of its kind has a say, since they cannot read it.
func DeleteDamaged(ctx context.Context, objects *object.Store, key kv.Key) (deleted bool, _ error) {
	commit, err := objects.DB.Update(ctx, func(tx *kv.Tx) error {
		if damaged, err := IsDamaged(&tx.Reader, objects, key); err != nil || !damaged {
			return err
		}
		tx.Delete(key)
		if mayBeContainer(key) {
			tx.Put(ForcedDeletionKey, nil)
		}
		return errors.Join(deleteIndexKeys(tx, key), deleteAccessKeys(tx, key))
	})
	if commit.Revision != 0 {
		klog.InfoS("Deleted a damaged value", "key", key)
	}
	return commit.Revision != 0, err
}

// deleteIndexKeys searches the indexes that end in an object's key, since the object no longer says which keys it has.
func deleteIndexKeys(tx *kv.Tx, key kv.Key) error {
	_, cluster, isObject := object.PlaceOf(key)
	if !isObject {
		return nil
	}
	suffix := "/" + strings.TrimPrefix(string(key), string(kv.Objects))
	for _, index := range []string{"owner", "manifest"} {
		for entry, err := range tx.Scan(kv.Indexes.In(index, string(cluster))) {
			if err != nil {
				return err
			}
			if strings.HasSuffix(string(entry.Key), suffix) {
				tx.Delete(entry.Key)
			}
		}
	}
	return nil
}

// AccessIndex finds workspaces by who may enter them. Each of its keys ends in the AccessMark of the object that it comes from.
var AccessIndex = kv.Indexes.In("access")

// AccessMark is described with AccessIndex.
func AccessMark(source kv.Key) string { return "," + kv.Hash(string(source))[:10] }

// deleteAccessKeys searches all of that index, since the object no longer says whom it names.
func deleteAccessKeys(tx *kv.Tx, key kv.Key) error {
	bindings := object.BuiltIn("rbac.authorization.k8s.io", "clusterrolebindings")
	if kv.Packs.Contains(key) {
		key = bindings.Ref(logicalcluster.ID(kv.Packs.Split(key)[0]), "", "workspace-admin").Key()
		if changed, err := tx.Get(key); err == nil && changed != nil {
			return nil // it has left the pack
		}
	}
	if resource, _, _ := object.PlaceOf(key); resource != bindings && resource != directory.Resource {
		return nil
	}
	mark := AccessMark(key)
	for entry, err := range tx.Scan(AccessIndex) {
		if err != nil {
			return err
		}
		if strings.HasSuffix(string(entry.Key), mark) {
			tx.Delete(entry.Key)
		}
	}
	return nil
}
