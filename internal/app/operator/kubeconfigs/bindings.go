package kubeconfigs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/remote"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

const bindingsNotReady = "BindingsNotReady"

// bind makes the bindings those of the spec. Where they are is stored, and the finalizer too, before the first is made.
func (p *pass) bind(ctx context.Context, rootShard string) error {
	var wanted *v1alpha1.ProvisionedBindings
	if authorization := p.obj.Spec.Authorization; authorization != nil {
		wanted = &v1alpha1.ProvisionedBindings{
			ProvisionedCluster: cmp.Or(authorization.ClusterRoleBindings.Cluster, targetWorkspace(p.obj)), RootShard: rootShard,
		}
	}
	if !ptr.Equal(p.obj.Status.Authorization, wanted) {
		if err := p.unbind(ctx); err != nil {
			return err
		}
		p.obj.Status.Authorization = wanted
		p.report.False(v1alpha1.Ready, bindingsNotReady, "The role bindings are being changed")
		if err := p.save(ctx); err != nil {
			return err
		}
	}
	if err := host.SetFinalizer(ctx, p.Client, p.obj, finalizer, wanted != nil); err != nil || wanted == nil {
		return err
	}
	server, err := p.connections.Server(ctx, p.reader, p.obj.Namespace, remote.Of(rootShard))
	if err == nil {
		err = p.setBindings(ctx, server, wanted.ProvisionedCluster, p.obj.Spec.Authorization.ClusterRoleBindings.ClusterRoles)
	}
	if err != nil {
		return fault.Problemf(bindingsNotReady, "cannot bind the roles: %v", err)
	}
	return nil
}

// unbind removes the recorded bindings, unless their workspace or their installation is gone.
func (p *pass) unbind(ctx context.Context) error {
	at := p.obj.Status.Authorization
	if at == nil {
		return nil
	}
	server, err := p.connections.ServerForCleanup(ctx, p.reader, p.Live, p.obj.Namespace, remote.Of(at.RootShard))
	if err == nil {
		err = p.setBindings(ctx, server, at.ProvisionedCluster, nil)
	}
	if awaited, ok := errors.AsType[*remote.Awaited](err); ok && awaited.Empty() || err == nil {
		return nil
	} else if errors.Is(err, remote.ErrGone) {
		p.report.Event("BindingsLeft", "The role bindings were not deleted, because "+err.Error())
		return nil
	}
	return fault.Problemf("BindingsNotRemoved", "cannot remove the role bindings from %s: %v", at.ProvisionedCluster, err)
}

// setBindings writes only what differs.
func (p *pass) setBindings(ctx context.Context, server *remote.Server, path v1alpha1.Path, roles []string) error {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	workspace, err := server.Workspace(logicalcluster.Path(path))
	if err != nil {
		return err
	}
	if _, err := workspace.Locate(ctx); err != nil {
		return err
	}
	bindings := workspace.Resource(rbacv1.SchemeGroupVersion.WithResource("clusterrolebindings"))
	list, err := bindings.List(ctx, metav1.ListOptions{LabelSelector: ownerLabel + "=" + string(p.obj.UID)})
	if err != nil {
		return err
	}
	missing := sets.New(roles...)
	for _, item := range list.Items {
		var has rbacv1.ClusterRoleBinding
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &has); err != nil {
			return err
		}
		if role := has.RoleRef.Name; !slices.Contains(roles, role) || has.Name != p.binding(role).Name {
			if err := bindings.Delete(ctx, has.Name, metav1.DeleteOptions{}); client.IgnoreNotFound(err) != nil {
				return err
			}
		} else if slices.Equal(has.Subjects, p.binding(role).Subjects) {
			missing.Delete(role)
		}
	}
	for _, role := range sets.List(missing) {
		binding := p.binding(role)
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(binding)
		if err == nil {
			_, err = bindings.Apply(ctx, binding.Name, &unstructured.Unstructured{Object: content},
				metav1.ApplyOptions{FieldManager: host.FieldManager, Force: true})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) binding(role string) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{
		TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRoleBinding"},
		ObjectMeta: metav1.ObjectMeta{Name: string(p.obj.UID) + ":" + role, Labels: map[string]string{ownerLabel: string(p.obj.UID)}},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: group(p.obj)}},
	}
}
