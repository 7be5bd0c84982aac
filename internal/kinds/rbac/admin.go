package rbac

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/internal/foreign"
	"github.com/coppice-dev/coppice/internal/kinds/core"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/object"
	"github.com/coppice-dev/coppice/internal/store"
	"github.com/coppice-dev/coppice/internal/work"
)

// adminRoles is each shard's copy of the roles and bindings in the root shard's system:admin.
var adminRoles = foreign.Unit{Kind: "admin-roles", Cluster: logical.Root}

// ShareAdminRoles has a shard's system:admin follow that copy. What only the shard has stays.
func (k *Kinds) ShareAdminRoles(coreKinds *core.Kinds) {
	kind := k.env.Copies.Kind(adminRoles.Kind)
	kind.Permanent = func(foreign.Unit) bool { return true }
	follow(k, kind, coreKinds, k.Roles)
	follow(k, kind, coreKinds, k.RoleBindings)
	follow(k, kind, coreKinds, k.ClusterRoles)
	follow(k, kind, coreKinds, k.ClusterRoleBindings)
}

// KeepAdminRoles makes the first copy. It does nothing on the root shard.
func (k *Kinds) KeepAdminRoles(ctx context.Context) error {
	return k.env.Copies.Keep(k.env.Objects.DB.Read(ctx), adminRoles)
}

// follow takes a job for each object, since a transaction holds many copies but only one object of a resource.
func follow[T any](k *Kinds, kind *foreign.Kind, coreKinds *core.Kinds, table *object.Table[T]) {
	kind.System = append(kind.System, table.Resource)
	following := k.env.Jobs.Register("admin-"+table.Resource.GroupResource().Resource, func(job *work.Job) error {
		ref := table.Resource.Ref(logical.SystemAdmin, job.Args[0], job.Args[1])
		if ref.Namespace != "" {
			err := job.Update(func(tx *store.Tx) error {
				return coreKinds.Namespaces.Ensure(tx, ref.Cluster, core.NewNamespace(ref.Namespace))
			})
			if err != nil {
				return err
			}
		}
		return job.Update(func(tx *store.Tx) error {
			if err := takeCopy(k, tx, table, ref); err != nil {
				return err
			}
			return job.Finish(tx)
		})
	})
	k.env.Copies.AddObserver(func(tx *store.Tx, ref object.Ref, _, _ *object.Stored) error {
		if ref.Cluster == logical.SystemAdmin && ref.Resource == table.Resource {
			following.AddAndRun(tx, ref.Namespace, ref.Name)
		}
		return nil
	})
}

func takeCopy[T any](k *Kinds, tx *store.Tx, table *object.Table[T], ref object.Ref) error {
	copied, err := tx.Get(foreign.Where(k.env.Copies, adminRoles, ref.Key()))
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
	next, err := table.Decode(tx.Context(), &store.Entry{Key: ref.Key(), Value: copied.Value})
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
func (k *Kinds) isFromRoot(r *store.Reader, ref object.Ref) (bool, error) {
	if ref.Cluster != logical.SystemAdmin || k.env.Copies.IsRoot() {
		return false, nil
	}
	copied, err := r.Get(foreign.Where(k.env.Copies, adminRoles, ref.Key()))
	return copied != nil, err
}
