package members

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/remote"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
)

// rootPatience is how long a deletion waits for a root shard that cannot be reached.
const rootPatience = 2 * time.Minute

const (
	// forceAnnotation, if "true", lets a Shard go that still holds workspaces.
	forceAnnotation = "operator.kcp.io/force-delete"
	notEmpty        = "ShardNotEmpty"
)

// dismiss takes a member that is being deleted out of its installation. It returns nil once the object may go.
func (r *reconciler) dismiss(ctx context.Context, c client.Client, m *server, report host.Report) error {
	m.status.Phase = "Deleting"
	if !controllerutil.ContainsFinalizer(m.obj, m.finalizer) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	server, err := r.connections.ServerForCleanup(ctx, c, r.Live, m.obj.GetNamespace(), remote.Of(m.rootShard))
	if err == nil {
		err = expel(ctx, server, m.id, m.obj.GetAnnotations()[forceAnnotation] == "true")
	}
	switch {
	case err == nil || errors.Is(err, remote.ErrGone):
		return nil
	case fault.ReasonOf(err, "") == notEmpty:
		return err
	case time.Since(m.obj.GetDeletionTimestamp().Time) < rootPatience:
		return fault.Problemf("DeletionFailed", "cannot take the %s out of the installation: %v", m.id, err)
	}
	report.Event("NotRevoked", "Run coppice revoke "+m.id.String()+
		", since the operator could not take it out of the installation: "+err.Error())
	return nil
}

// expel revokes first, since the pods still run, and a shard would register again.
func expel(ctx context.Context, server *remote.Server, id joinfile.ID, force bool) error {
	root, err := server.Workspace(logicalcluster.Path(logicalcluster.Root))
	if err != nil {
		return err
	}
	shards := root.Resource(core.SchemeGroupVersion.WithResource("shards"))
	if id.Role == joinfile.Shard && !force {
		err := shards.Delete(ctx, id.Name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
		if apierrors.IsForbidden(err) {
			return fault.Problemf(notEmpty, "%v, which for this object is the annotation %s=true", err, forceAnnotation)
		} else if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if err := revoke(ctx, root, id); err != nil || id.Role != joinfile.Shard {
		return err
	}
	return client.IgnoreNotFound(shards.Delete(ctx, id.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
}

func revoke(ctx context.Context, root *remote.Workspace, id joinfile.ID) error {
	// The operator's clock counts, as it has dated the certificates.
	list := &unstructured.Unstructured{Object: map[string]any{"data": id.Revoke(time.Now())}}
	list.SetGroupVersionKind(host.ConfigMaps)
	list.SetName(joinfile.RevocationsName)
	lists := root.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(joinfile.RevocationsNamespace)
	// Each member has a field manager of its own, so that the others' entries stay.
	_, err := lists.Apply(ctx, list.GetName(), list, metav1.ApplyOptions{FieldManager: host.FieldManager + "/" + id.String(), Force: true})
	return err
}
