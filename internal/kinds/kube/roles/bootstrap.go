package roles

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Bootstrap restores what is missing from the policy of system:admin and, on its
// shard, of the root, which must exist. It keeps what admins have added, and writes nothing
// if nothing is missing.
func (k *Kinds) Bootstrap(ctx context.Context, homeCreators []string) error {
	// Each object of a resource needs a revision of its own. Sent together, they share etcd's syncs to disk.
	var writers errgroup.Group
	update := func(attempt func(*kv.Tx) error) {
		writers.Go(func() error {
			_, err := k.deps.Objects.DB.Update(ctx, attempt)
			return err
		})
	}
	for id, wanted := range map[logicalcluster.ID]*defaults{
		logicalcluster.SystemAdmin: sharedPolicy(), logicalcluster.Root: rootPolicy(homeCreators),
	} {
		if !k.deps.Placement.Owns(id) {
			continue
		}
		for _, role := range wanted.roles {
			update(func(tx *kv.Tx) error { return k.reconcileRole(tx, id, role) })
		}
		for _, binding := range wanted.bindings {
			update(func(tx *kv.Tx) error { return k.reconcileBinding(tx, id, binding) })
		}
	}
	if err := writers.Wait(); err != nil {
		return fmt.Errorf("cannot write the bootstrap policy: %w", err)
	}
	return nil
}

func (k *Kinds) reconcileRole(tx *kv.Tx, id logicalcluster.ID, wanted *rbacv1.ClusterRole) error {
	role, err := k.ClusterRoles.Get(&tx.Reader, id, "", wanted.Name)
	switch {
	case err != nil:
		return err
	case role == nil:
		return k.ClusterRoles.Put(tx, id, wanted.DeepCopy())
	case isProtected(role):
		return nil
	}
	role.Labels = labels.Merge(wanted.Labels, role.Labels)
	if role.AggregationRule == nil || wanted.AggregationRule == nil {
		role.AggregationRule = wanted.AggregationRule
	}
	_, missing := validation.Covers(role.Rules, wanted.Rules)
	role.Rules = append(role.Rules, missing...)
	return k.ClusterRoles.Put(tx, id, role)
}

func (k *Kinds) reconcileBinding(tx *kv.Tx, id logicalcluster.ID, wanted *rbacv1.ClusterRoleBinding) error {
	binding, err := k.ClusterRoleBindings.Get(&tx.Reader, id, "", wanted.Name)
	switch {
	case err != nil:
		return err
	case binding == nil:
		return k.ClusterRoleBindings.Put(tx, id, wanted.DeepCopy())
	case isProtected(binding):
		return nil
	case binding.RoleRef != wanted.RoleRef || binding.Name == homeCreatorsBinding:
		binding.RoleRef, binding.Subjects = wanted.RoleRef, nil
	}
	for _, subject := range wanted.Subjects {
		if !slices.Contains(binding.Subjects, subject) {
			binding.Subjects = append(binding.Subjects, subject)
		}
	}
	return k.ClusterRoleBindings.Put(tx, id, binding)
}

func isProtected(obj metav1.Object) bool {
	return obj.GetAnnotations()[rbacv1.AutoUpdateAnnotationKey] == "false"
}

// GrantAdmin makes the creator of a new workspace its admin. A service account
// is bound by its global name: its plain one means the new workspace's own.
func (k *Kinds) GrantAdmin(tx *kv.Tx, id logicalcluster.ID, creator user.Info) error {
	name := userinfo.GlobalName(creator)
	if name == user.Anonymous {
		return nil // everyone who is out of scope goes by that name
	}
	return k.ClusterRoleBindings.Put(tx, id, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "workspace-admin"},
		RoleRef:    clusterRoleRef(clusterAdminRole),
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: name}},
	})
}
