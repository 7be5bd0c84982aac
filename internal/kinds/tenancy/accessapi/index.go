package accessapi

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/gc"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Index has the keys <subject>/<path>,<mark>. The subject is a hash, and the mark stands for the object that the key comes from.
// A comma sorts before all that a path can hold, so one subject's keys are in the order of their paths, as those below kv.Paths are.
var Index = gc.AccessIndex

const (
	// crowded stands for the subjects of a binding that has too many for a key each. The value has their short hashes.
	crowded = "+"
	// parentless has the workspaces without a key below kv.Paths: the root and homes.
	parentless = "-"

	// maxKeys keeps a binding's change within one transaction.
	maxKeys = 16
	// maxCrowd bounds the value of a crowded key. Beyond it the value is empty, and nominates for everyone.
	maxCrowd = 4096

	hashBytes, shortHashBytes = 9, 4
)

// BackfillJob indexes what an earlier release has written, and BackfillKey says that the job has been added.
const BackfillJob = "access"

// BackfillKey is described with BackfillJob.
var BackfillKey = kv.Meta.Key("access-index")

// subjectHash may collide without harm, since it only nominates.
type subjectHash [hashBytes]byte

func hashOf(kind, name string) subjectHash {
	sum := sha256.Sum256([]byte(kind + "\x00" + name))
	return subjectHash(sum[:hashBytes])
}

func (h subjectHash) segment() string { return base64.RawURLEncoding.EncodeToString(h[:]) }

// Nominees are the users and groups of a binding. A ServiceAccount subject means only the workspace's own, which needs no index.
type Nominees []subjectHash

// NomineesOf takes nil for a binding that does not exist.
func NomineesOf(binding *rbacv1.ClusterRoleBinding) (all Nominees) {
	if binding == nil {
		return nil
	}
	for _, subject := range binding.Subjects {
		if subject.Kind != rbacv1.ServiceAccountKind {
			all = append(all, hashOf(subject.Kind, subject.Name))
		}
	}
	slices.SortFunc(all, func(a, b subjectHash) int { return bytes.Compare(a[:], b[:]) })
	return slices.Compact(all)
}

// Keys returns the index keys, with their values, of the binding at a key in the workspace with that path.
func (all Nominees) Keys(binding kv.Key, path logicalcluster.Path) map[kv.Key][]byte {
	if len(all) > maxKeys {
		var value []byte
		for i := 0; i < len(all) && len(all) <= maxCrowd; i++ {
			value = append(value, all[i][:shortHashBytes]...)
		}
		return map[kv.Key][]byte{indexKey(crowded, path, binding): value}
	}
	keys := make(map[kv.Key][]byte, len(all))
	for _, one := range all {
		keys[indexKey(one.segment(), path, binding)] = nil
	}
	return keys
}

func indexKey(subject string, path logicalcluster.Path, source kv.Key) kv.Key {
	return Index.Key(subject, string(path)+gc.AccessMark(source))
}

// IndexParentless returns a LogicalCluster's key, if it has one.
func IndexParentless(stored *object.Stored) ([]kv.Key, error) {
	meta, err := stored.Meta()
	if err != nil {
		return nil, err
	}
	path := logicalcluster.Path(cmp.Or(meta.Annotations[core.PathAnnotation], string(stored.Cluster)))
	if _, hasParent := path.Parent(); hasParent {
		return nil, nil
	}
	return []kv.Key{indexKey(parentless, path, stored.Key())}, nil
}

// ObserveBinding keeps the keys of a ClusterRoleBinding. It is no object.Index, since the binding does not know its workspace's path.
func (a *API) ObserveBinding(tx *kv.Tx, change object.Change) error {
	if change.Cluster.IsSystem() {
		return nil
	}
	old, errOld := a.deps.Policy.ClusterRoleBindings.Open(change.Old)
	next, errNext := a.deps.Policy.ClusterRoleBindings.Open(change.New)
	if err := cmp.Or(errOld, errNext); err != nil {
		return err
	}
	return a.reindex(tx, change.Ref, NomineesOf(old), NomineesOf(next))
}

func (a *API) reindex(tx *kv.Tx, binding object.Ref, old, next Nominees) error {
	if slices.Equal(old, next) {
		return nil
	}
	info, err := a.deps.Clusters.Get(&tx.Reader, binding.Cluster)
	if kv.IsDamage(err) && len(next) == 0 {
		return nil // a deletion must not depend on another object, and a key that is left tells nothing
	}
	if err != nil || info == nil {
		return err
	}
	before, after := old.Keys(binding.Key(), info.Path), next.Keys(binding.Key(), info.Path)
	for _, key := range slices.Sorted(maps.Keys(before)) {
		if _, stays := after[key]; !stays {
			tx.Delete(key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(after)) {
		if value, had := before[key]; !had || !bytes.Equal(value, after[key]) {
			tx.Put(key, after[key])
		}
	}
	return nil
}

// StartBackfill has what an earlier release wrote indexed, once and in the background.
func (a *API) StartBackfill(ctx context.Context) error {
	_, err := a.deps.Objects.DB.Update(ctx, func(tx *kv.Tx) error {
		begun, err := tx.Get(BackfillKey)
		if err == nil && begun == nil {
			tx.Put(BackfillKey, nil)
			a.indexing.AddAndRun(tx, "all")
		}
		return err
	})
	return err
}

func (a *API) backfill(job *jobs.Job) error {
	bindings := a.deps.Policy.ClusterRoleBindings
	return job.WalkAll([]kv.Prefix{directory.Resource.All(), bindings.Resource.All()}, func(entry *kv.Entry) error {
		ref := object.RefOf(entry.Key)
		if ref.Cluster.IsSystem() {
			return nil
		}
		err := job.Update(func(tx *kv.Tx) error {
			stored, err := a.deps.Objects.Get(&tx.Reader, ref)
			if err != nil || stored == nil {
				return err
			}
			if ref.Resource == directory.Resource {
				keys, err := IndexParentless(stored)
				for _, key := range keys {
					tx.Put(key, nil)
				}
				return err
			}
			binding, err := bindings.Open(stored)
			if err != nil {
				return err
			}
			return a.reindex(tx, ref, nil, NomineesOf(binding))
		})
		if kv.IsDamage(err) {
			return nil // it lets nobody in, and the store has reported it
		}
		return err
	})
}
