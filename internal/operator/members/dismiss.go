package members

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/logical"
	"github.com/coppice-dev/coppice/internal/member"
	"github.com/coppice-dev/coppice/internal/operator/host"
	"github.com/coppice-dev/coppice/internal/operator/remote"
)

const (
	deletionRefused = "DeletionRefused"
	// rootPatience is how long a deletion waits for a root shard that cannot be reached.
	rootPatience = 2 * time.Minute
)

// dismiss takes a member that is being deleted out of its installation. It returns nil once the object may go.
func (r *reconciler) dismiss(ctx context.Context, c client.Client, m *server, report host.Report) error {
	m.status.Phase = "Deleting"
	if !controllerutil.ContainsFinalizer(m.obj, m.finalizer) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	server, err := r.connections.ServerForCleanup(ctx, c, r.live, m.obj.GetNamespace(), remote.Of(m.rootShard))
	if err == nil {
		err = expel(ctx, server, m.id)
	}
	switch {
	case err == nil || errors.Is(err, remote.ErrGone):
		return nil
	case host.ReasonOf(err, "") == deletionRefused:
		return err
	case time.Since(m.obj.GetDeletionTimestamp().Time) < rootPatience:
		return host.Problemf("DeletionFailed", "cannot revoke the %s in the root shard: %v", m.id, err)
	}
	report.Event("NotRevoked", "The root shard could not be reached, so the join file of the "+m.id.String()+" counts until it expires or is revoked: "+err.Error())
	return nil
}

// expel revokes first, since the pods still run, and a shard would register again.
func expel(ctx context.Context, server *remote.Server, id member.ID) error {
	root, err := server.Workspace(logical.Path(logical.Root))
	if err != nil {
		return err
	}
	unregister := func(dryRun ...string) error {
		if id.Role != member.Shard {
			return nil
		}
		err := root.Resource(core.SchemeGroupVersion.WithResource("shards")).Delete(ctx, id.Name, metav1.DeleteOptions{DryRun: dryRun})
		if apierrors.IsForbidden(err) || apierrors.IsConflict(err) || apierrors.IsInvalid(err) {
			return host.Problemf(deletionRefused, "the root shard keeps the %s: %v", id, err)
		}
		return client.IgnoreNotFound(err)
	}
	// A shard that has to stay must go on working.
	if err := unregister(metav1.DryRunAll); err != nil {
		return err
	}
	if err := revoke(ctx, root, id); err != nil {
		return err
	}
	return unregister()
}

func revoke(ctx context.Context, root *remote.Workspace, id member.ID) error {
	// The operator's clock counts, as it has dated the certificates.
	patch, err := json.Marshal(map[string]member.Revocations{"data": id.Revoke(time.Now())})
	if err != nil {
		return err
	}
	for _, container := range []struct{ resource, kind, namespace, name string }{
		{"namespaces", "Namespace", "", member.RevocationsNamespace},
		{"configmaps", "ConfigMap", member.RevocationsNamespace, member.RevocationsName},
	} {
		empty := &unstructured.Unstructured{}
		empty.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(container.kind))
		empty.SetName(container.name)
		_, err := root.Resource(corev1.SchemeGroupVersion.WithResource(container.resource)).Namespace(container.namespace).Create(ctx, empty, metav1.CreateOptions{})
		if client.IgnoreAlreadyExists(err) != nil {
			return err
		}
	}
	_, err = root.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(member.RevocationsNamespace).
		Patch(ctx, member.RevocationsName, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
