package mount

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/utils/lru"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	mountsv1alpha1 "github.com/coppice-dev/coppice/apis/mounts/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/egress"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Resource is where ClusterMounts lie.
var Resource = object.BuiltIn(mountsv1alpha1.SchemeGroupVersion.Group, "clustermounts")

const (
	ready = "WorkspaceMountReady"
	// mostInWorkspace bounds the annotation that lists them.
	mostInWorkspace = 256
)

// Deps are what the package is given.
type Deps struct {
	Registry   *kinds.Registry
	Objects    *object.Store
	Jobs       *jobs.Queue
	Clusters   *directory.Directory
	Catalog    *catalog.Catalog
	Workspaces *object.TypedStore[tenancy.Workspace]
	Secrets    *object.TypedStore[corev1.Secret]
	Shards     *scheduling.Shards
	// Egress has the dialers that apply the egress rule.
	Egress egress.Webhooks
	// Granted reports whether the roles of a workspace allow something, whether or not the user may enter it.
	Granted func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)
}

// Mounts is safe for concurrent use.
type Mounts struct {
	deps Deps
	own  *object.TypedStore[mountsv1alpha1.ClusterMount]

	workspaces  *kv.KeyProjection[*tenancy.Workspace]
	secrets     *kv.KeyProjection[*corev1.Secret]
	mountObject *kv.KeyProjection[*endpoint]
	transports  *lru.Cache // of *http.Transport, by the version of their target

	following jobs.Kind
}

// Install serves ClusterMounts.
func Install(deps Deps) (*Mounts, error) {
	m := &Mounts{deps: deps, transports: newTransports(), own: object.NewTypedStore[mountsv1alpha1.ClusterMount](deps.Objects, Resource,
		object.JSONCodec{Kind: mountsv1alpha1.SchemeGroupVersion.WithKind(mountsv1alpha1.Kind)})}
	m.workspaces = object.Projection(deps.Workspaces, func(ws *tenancy.Workspace) (*tenancy.Workspace, error) { return ws, nil })
	m.secrets = object.Projection(deps.Secrets, func(secret *corev1.Secret) (*corev1.Secret, error) { return secret, nil })
	m.mountObject = kv.NewKeyProjection(m.readEndpoint)
	m.following = deps.Jobs.Register("mounts", m.follow)
	kinds.SetStorageHooks(deps.Registry, m.own, object.Hooks[mountsv1alpha1.ClusterMount]{
		OnWrite: func(_ *kv.Tx, _ logicalcluster.ID, _, next *mountsv1alpha1.ClusterMount) error {
			next.Status = mountsv1alpha1.MountStatus{URL: next.Spec.URL, Phase: mountsv1alpha1.PhaseReady}
			return nil
		},
	})
	kinds.SetAdmissionHooks(deps.Registry, m.own, admissionchain.Hooks[mountsv1alpha1.ClusterMount]{
		Validate: m.admitClusterMount, Writable: []string{egress.TrustAnnotation},
		Mutate: admissionchain.MarkTrustedWebhooks(func(mount *mountsv1alpha1.ClusterMount) (mountsv1alpha1.ClusterMountSpec, []string) {
			return mount.Spec, []string{mount.Spec.URL}
		}),
	})
	return m, deps.Registry.ServeGenerated(Resource, catalog.Content)
}

// OnWorkspaceWrite runs inside each write of a Workspace that has spec.mount, in place of scheduling.
func (m *Mounts) OnWorkspaceWrite(tx *kv.Tx, parent logicalcluster.ID, ws *tenancy.Workspace) error {
	info, err := m.deps.Clusters.Get(&tx.Reader, parent)
	if err != nil {
		return err
	}
	if info != nil && !slices.Contains(info.Mounts, ws.Name) {
		if len(info.Mounts) >= mostInWorkspace {
			return apierrors.NewForbidden(m.deps.Workspaces.Resource.GroupResource(), ws.Name,
				fmt.Errorf("a workspace can have at most %d mounts", mostInWorkspace))
		}
		if err := m.deps.Clusters.SetListed(tx, parent, directory.MountsAnnotation, ws.Name, true); err != nil {
			return err
		}
	}
	found, err := m.resolve(&tx.Reader, parent, ws)
	if fault, unready := errors.AsType[unusable](err); unready {
		ws.Status.Conditions.MarkFalse(ready, fault.reason, conditions.SeverityError, fault.message)
	} else if err != nil {
		return err
	} else {
		ws.Spec.URL = found.url.String()
		ws.Status.Conditions.MarkTrue(ready)
	}
	ws.Status.Phase = core.PhaseReady
	if workspace.UnavailableReason(ws) != "" {
		ws.Status.Phase = core.PhaseUnavailable
	}
	object.Label(ws, workspace.PhaseLabel, string(ws.Status.Phase))
	return nil
}

// OnWorkspaceDelete ends the route. The mount object and the target are left alone.
func (m *Mounts) OnWorkspaceDelete(tx *kv.Tx, parent logicalcluster.ID, ws *tenancy.Workspace) error {
	return m.deps.Clusters.SetListed(tx, parent, directory.MountsAnnotation, ws.Name, false)
}

// Observe sees every write, and has Workspaces follow their mount objects and credentials.
func (m *Mounts) Observe(tx *kv.Tx, change object.Change) error {
	isCredential := change.Resource == m.deps.Secrets.Resource && change.Namespace == mountsv1alpha1.CredentialNamespace
	if change.Resource == m.deps.Workspaces.Resource || (change.Resource.IsBuiltIn() && change.Resource != Resource && !isCredential) {
		return nil
	}
	info, err := m.deps.Clusters.Get(&tx.Reader, change.Cluster)
	if err != nil || info == nil {
		return err
	}
	for _, name := range info.Mounts {
		ws, err := m.workspaces.Get(tx.WithoutPreconditions(), m.deps.Workspaces.Key(change.Cluster, "", name))
		if err != nil {
			return err
		}
		// The cache may not have a Workspace yet that the LogicalCluster lists.
		if isCredential || ws == nil || (ws.Spec.Mount != nil && ws.Spec.Mount.Ref.Name == change.Name) {
			m.following.AddAndRun(tx, string(change.Cluster))
			break
		}
	}
	return nil
}

func (m *Mounts) follow(job *jobs.Job) error {
	parent := logicalcluster.ID(job.Args[0])
	info, err := m.deps.Clusters.Get(job.Reader, parent)
	if info == nil {
		return err
	}
	var errs []error
	for _, name := range info.Mounts {
		errs = append(errs, job.Update(func(tx *kv.Tx) error { return m.deps.Workspaces.Refresh(tx, parent, "", name) }))
	}
	return errors.Join(errs...)
}
