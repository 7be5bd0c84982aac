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

// adminRoles is each shard's copy of the roles and bindings in the root shard's system:admin.
var adminRoles = replication.Set{Kind: "admin-roles", Cluster: logicalcluster.Root}

// ShareAdminRoles has a shard's system:admin follow that copy. What only the shard has stays.
func (k *Kinds) ShareAdminRoles(coreKinds *core.Kinds) {
	kind := k.env.Copies.Kind(adminRoles.Kind)
	kind.Permanent = func(replication.Set) bool { return true }
	follow(k, kind, coreKinds, k.Roles)
	follow(k, kind, coreKinds, k.RoleBindings)
	follow(k, kind, coreKinds, k.ClusterRoles)
	follow(k, kind, coreKinds, k.ClusterRoleBindings)
}

// KeepAdminRoles makes the first copy. It does nothing on the root shard.
func (k *Kinds) KeepAdminRoles(r *kv.Reader) error {
	return k.env.Copies.Keep(r, adminRoles)
}

// follow takes a job for each object, since a transaction holds many copies but only one object of a resource.
func follow[T any](k *Kinds, kind *replication.Kind, coreKinds *core.Kinds, table *object.TypedStore[T]) {
	kind.System = append(kind.System, table.Resource)
	following := k.env.Jobs.Register("admin-"+table.Resource.GroupResource().Resource, func(job *jobs.Job) error {
		ref := table.Resource.Ref(logicalcluster.SystemAdmin, job.Args[0], job.Args[1])
		if ref.Namespace != "" {
			err := job.Update(func(tx *kv.Tx) error {
				return coreKinds.Namespaces.Ensure(tx, ref.Cluster, core.NewNamespace(ref.Namespace))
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
	k.env.Copies.AddObserver(func(tx *kv.Tx, ref object.Ref, _, _ *object.Stored) error {
		if ref.Cluster == logicalcluster.SystemAdmin && ref.Resource == table.Resource {
			following.AddAndRun(tx, ref.Namespace, ref.Name)
		}
		return nil
	})
}

func takeCopy[T any](k *Kinds, tx *kv.Tx, table *object.TypedStore[T], ref object.Ref) error {
	copied, err := tx.Get(replication.Where(k.env.Copies, adminRoles, ref.Key()))
	if err != nil {
		return err
	}
	old, err := k.env.Objects.Get(&tx.Reader, ref)
	if err != nil || (copied == nil && old == nil) {
		return err
	}
	if copied == nil {
		_, err := k.env.Objects.Write(tx, old, nil)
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
	if ref.Cluster != logicalcluster.SystemAdmin || k.env.Peers.IsRoot() {
		return false, nil
	}
	copied, err := r.Get(replication.Where(k.env.Copies, adminRoles, ref.Key()))
	return copied != nil, err
}
