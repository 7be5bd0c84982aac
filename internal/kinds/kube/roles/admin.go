package roles

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/kube/core"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// AdminRoles is each shard's copy of the roles and bindings in the root shard's system:admin.
var AdminRoles = replication.Set{Kind: "admin-roles", Cluster: logicalcluster.Root}

// Resources returns the four resources of RBAC.
func (k *Kinds) Resources() []object.Resource {
	return []object.Resource{k.Roles.Resource, k.RoleBindings.Resource, k.ClusterRoles.Resource, k.ClusterRoleBindings.Resource}
}

func (k *Kinds) installAdminRoles() {
	k.following = map[object.Resource]jobs.Kind{}
	follow(k, k.Roles)
	follow(k, k.RoleBindings)
	follow(k, k.ClusterRoles)
	follow(k, k.ClusterRoleBindings)
}

// FollowAdminRole observes the replicas of roles and bindings, and has this shard's system:admin follow those of AdminRoles.
// What only this shard has stays.
func (k *Kinds) FollowAdminRole(tx *kv.Tx, change object.Change) error {
	if change.Cluster == logicalcluster.SystemAdmin {
		k.following[change.Resource].AddAndRun(tx, change.Namespace, change.Name)
	}
	return nil
}

// KeepAdminRoles makes the first copy. It does nothing on the root shard.
func (k *Kinds) KeepAdminRoles(r *kv.Reader) error {
	return k.deps.Copies.Keep(r, AdminRoles)
}

// follow takes a job for each object, since a transaction holds many copies but only one object of a resource.
func follow[T any](k *Kinds, table *object.TypedStore[T]) {
	k.following[table.Resource] = k.deps.Jobs.Register("admin-"+table.Resource.GroupResource().Resource, func(job *jobs.Job) error {
		ref := table.Resource.Ref(logicalcluster.SystemAdmin, job.Args[0], job.Args[1])
		if ref.Namespace != "" {
			err := job.Update(func(tx *kv.Tx) error {
				return k.deps.Namespaces.Ensure(tx, ref.Cluster, core.NewNamespace(ref.Namespace))
			})
			if err != nil {
				return err
			}
		}
		return job.Update(func(tx *kv.Tx) error {
			if err := takeCopy(k, tx, table, ref); err != nil {
				return err
			}
			return job.Finish(tx)
		})
	})
}

func takeCopy[T any](k *Kinds, tx *kv.Tx, table *object.TypedStore[T], ref object.Ref) error {
	copied, err := tx.Get(replication.Where(k.deps.Copies, AdminRoles, ref.Key()))
	if err != nil {
		return err
	}
	old, err := k.deps.Objects.Get(&tx.Reader, ref)
	if err != nil || (copied == nil && old == nil) {
		return err
	}
	if copied == nil {
		_, err := k.deps.Objects.Write(tx, old, nil)
		return err
	}
	next, err := table.Decode(tx.Context(), &kv.Entry{Key: ref.Key(), Value: copied.Value})
	if err != nil {
		return err
	}
	// Its life ends with the original's, whatever holds that one.
	meta := any(next).(metav1.Object)
	meta.SetOwnerReferences(nil)
	meta.SetFinalizers(nil)
	meta.SetDeletionTimestamp(nil)
	meta.SetDeletionGracePeriodSeconds(nil)
	if old != nil {
		own, err := old.Meta()
		if err != nil {
			return err
		}
		meta.SetUID(own.UID)
		meta.SetCreationTimestamp(own.CreationTimestamp)
	}
	return table.Put(tx, ref.Cluster, next)
}

// isFromRoot reports whether an object follows the root shard's.
func (k *Kinds) isFromRoot(r *kv.Reader, ref object.Ref) (bool, error) {
	if ref.Cluster != logicalcluster.SystemAdmin || k.deps.Peers.IsRoot() {
		return false, nil
	}
	copied, err := r.Get(replication.Where(k.deps.Copies, AdminRoles, ref.Key()))
	return copied != nil, err
}
