package objects

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/csaupgrade"

	"github.com/coppice-dev/coppice/internal/app/operator/host"
	"github.com/coppice-dev/coppice/internal/app/operator/remote"
	"github.com/coppice-dev/coppice/internal/app/operator/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
)

var (
	namespaces = corev1.SchemeGroupVersion.WithResource("namespaces")
	// apiSources are what brings a workspace a new kind.
	apiSources = []schema.GroupVersionResource{
		{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"},
		{Group: "apis.kcp.io", Version: "v1alpha2", Resource: "apibindings"},
	}
)

// place is where a target is, or would be.
type place struct {
	workspace *remote.Workspace
	cluster   remote.Cluster
	resource  remote.Resource
	identity
}

func (at place) client() dynamic.ResourceInterface {
	return at.workspace.Resource(at.resource.GroupVersionResource).Namespace(at.namespace)
}

// sync does what the policies allow. It returns the target, and the fields in which that still differs from the manifest.
func (p *pass) sync(ctx context.Context) (live *unstructured.Unstructured, drift []string, err error) {
	manifest, err := manifestOf(p.obj)
	if err != nil {
		return nil, nil, fault.Problemf(applyFailed, "%v", err)
	}
	id := identityOf(manifest)
	if recorded := p.obj.Status.Target; recorded != nil && recordedIdentity(recorded) != id {
		return nil, nil, fault.Problemf(targetChanged,
			"the manifest names %s, but the target is %s: undo the change, or make a new WorkspaceObject", id, recordedIdentity(recorded))
	}
	at, live, err := p.find(ctx, manifest)
	if err != nil {
		return nil, nil, err
	}
	if err := p.claim(ctx, at, manifest, live); err != nil {
		return nil, nil, err
	}
	switch policies := p.obj.Spec.ManagementPolicies; {
	case live == nil && !policies.Allow(v1alpha1.Create):
		return nil, nil, fault.Problemf(notFound, "%s does not exist, and the policies do not allow Create", id)
	case live == nil:
		live, err = p.create(ctx, at, manifest)
	case live.GetDeletionTimestamp() != nil:
		return nil, nil, terminating(id, live)
	case !policies.Allow(v1alpha1.Update):
		return live, differences(manifest, live), nil
	case !p.isApplied(manifest, live):
		live, err = p.update(ctx, at, manifest, live)
	}
	if err != nil {
		return nil, nil, p.writeFailure(ctx, at, err)
	}
	p.obj.Status.Target.UID = string(live.GetUID())
	return live, nil, nil
}

func terminating(id identity, live *unstructured.Unstructured) error {
	return fault.Problemf(targetTerminating, "%s is being deleted, and has the finalizers [%s]",
		id, strings.Join(live.GetFinalizers(), ", "))
}

// find returns the target, or nil if it is missing from a workspace that could hold it.
func (p *pass) find(ctx context.Context, manifest *unstructured.Unstructured) (at place, live *unstructured.Unstructured, err error) {
	server, err := p.connections.Server(ctx, p.reader, p.obj.Namespace, p.obj.Spec.RootShard)
	if err != nil {
		return at, nil, err
	}
	at.identity = identityOf(manifest)
	if at.workspace, err = server.Workspace(logicalcluster.Path(p.obj.Spec.Workspace.Path)); err != nil {
		return at, nil, err
	}
	// The same UID means the same workspace and the same API, so one request will do.
	if recorded := p.obj.Status.Target; p.memo.server == server && recorded != nil && recorded.UID != "" {
		at.cluster, at.resource = recordedCluster(recorded), p.memo.resource
		if live, err := p.read(ctx, at); err == nil && live != nil && string(live.GetUID()) == recorded.UID {
			return at, live, nil
		}
		p.memo.server = nil
	}
	if at.cluster, err = p.locate(ctx, at.workspace); err != nil {
		return at, nil, err
	}
	at.resource, err = at.workspace.Discover(ctx, manifest.GroupVersionKind())
	switch {
	case errors.Is(err, remote.ErrNotServed):
		for _, resource := range apiSources {
			p.await(ctx, at.workspace, remote.Subject{Resource: resource, ClusterUID: at.cluster.UID})
		}
		return at, nil, fault.Problemf(waitingForAPI, "%v", err)
	case err != nil:
		return at, nil, err
	case at.resource.Namespaced && at.namespace == "":
		return at, nil, fault.Problemf(applyFailed, "a %s is namespaced, so the manifest needs metadata.namespace", at.Kind)
	case !at.resource.Namespaced && at.namespace != "":
		return at, nil, fault.Problemf(applyFailed, "a %s is not namespaced, so the manifest must have no metadata.namespace", at.Kind)
	}
	p.memo.server, p.memo.resource = server, at.resource
	live, err = p.read(ctx, at)
	return at, live, err
}

// locate follows the Workspace that is awaited, if there is one.
func (p *pass) locate(ctx context.Context, workspace *remote.Workspace) (remote.Cluster, error) {
	cluster, err := workspace.Relocate(ctx, recordedCluster(p.obj.Status.Target))
	if awaited, ok := errors.AsType[*remote.Awaited](err); ok && awaited.Parent != nil {
		p.await(ctx, awaited.Parent, remote.Subject{Resource: remote.Workspaces, Name: awaited.Child})
	}
	return cluster, err
}

func recordedCluster(target *v1alpha1.Target) remote.Cluster {
	if target == nil {
		return remote.Cluster{}
	}
	return remote.Cluster{ID: target.Cluster, UID: target.ClusterUID, Path: target.Path}
}

// await shortens a wait.
func (p *pass) await(ctx context.Context, workspace *remote.Workspace, subject remote.Subject) {
	_ = p.subscription.Follow(ctx, workspace, subject) // without a watch, the next retry finds the subject
}

// read follows the target, and then returns it, or nil.
func (p *pass) read(ctx context.Context, at place) (*unstructured.Unstructured, error) {
	p.unwatched = p.subscription.Follow(ctx, at.workspace,
		remote.Subject{Resource: at.resource.GroupVersionResource, Namespace: at.namespace, Name: at.name, ClusterUID: at.cluster.UID})
	live, err := at.client().Get(ctx, at.name, metav1.GetOptions{})
	if remote.IsAbsent(err) {
		return nil, nil
	}
	return live, redact(at.GroupKind, err)
}

// claim records the target. For a writer that is stored, and the finalizer
// too, before anything is written: a crash then leaves nothing that a deletion would miss.
func (p *pass) claim(ctx context.Context, at place, manifest, live *unstructured.Unstructured) error {
	target := &v1alpha1.Target{
		Cluster: at.cluster.ID, Path: at.cluster.Path, ClusterUID: at.cluster.UID,
		APIVersion: manifest.GetAPIVersion(), Kind: at.Kind, Namespace: at.namespace, Name: at.name,
	}
	if live != nil {
		target.UID, target.Created = string(live.GetUID()), hasCreated(p.obj, live)
	}
	var conflict error
	if p.obj.Spec.ManagementPolicies.AllowWrites() {
		conflict = p.checkRivals(ctx, target)
		if conflict != nil && fault.ReasonOf(conflict, "") != conflictReason {
			return conflict
		}
		target.Claimed = conflict == nil
		if live == nil {
			target.Created = target.Claimed && p.obj.Spec.ManagementPolicies.Allow(v1alpha1.Create)
		}
	}
	p.obj.Status.Target = target
	if !target.Claimed {
		p.obj.Status.AppliedDigest = ""
		return conflict
	}
	err := p.save(ctx)
	if err == nil {
		err = p.holdFinalizer(ctx)
	}
	if err != nil {
		return hostError{err}
	}
	return nil
}

// create fails if someone else has just done so.
func (p *pass) create(ctx context.Context, at place, manifest *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if p.obj.Spec.ManagementPolicies.Allow(v1alpha1.Update) {
		manifest.SetResourceVersion("1") // which no object has, and which an apply that creates ignores
		return p.apply(ctx, at, manifest)
	}
	return at.client().Create(ctx, signed(p.obj, manifest), metav1.CreateOptions{
		FieldManager: fieldManager(p.obj), FieldValidation: metav1.FieldValidationStrict,
	})
}

func (p *pass) update(ctx context.Context, at place, manifest, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	// What was created before Update was allowed must move to the apply, or it could never be dropped.
	name := fieldManager(p.obj)
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(live, sets.New(name), name)
	if err == nil && patch != nil {
		_, err = at.client().Patch(ctx, at.name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: name})
	}
	if err != nil {
		return nil, err
	}
	if !p.obj.Spec.ManagementPolicies.Allow(v1alpha1.Create) {
		manifest.SetUID(live.GetUID()) // so that the apply cannot create
	}
	return p.apply(ctx, at, manifest)
}

func (p *pass) apply(ctx context.Context, at place, manifest *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	live, err := at.client().Apply(ctx, at.name, signed(p.obj, manifest),
		metav1.ApplyOptions{FieldManager: fieldManager(p.obj), Force: true})
	if err == nil {
		p.obj.Status.AppliedDigest, p.memo.applied = p.appliedDigest(live), live.GetResourceVersion()
	}
	return live, err
}

// isApplied reports whether another apply would change nothing. Whoever changes or removes
// one of our fields takes it from our entry in managedFields; the comparison catches writes that keep no such account.
func (p *pass) isApplied(manifest, live *unstructured.Unstructured) bool {
	return p.obj.Status.AppliedDigest == p.appliedDigest(live) &&
		(p.memo.applied == live.GetResourceVersion() || len(differences(manifest, live)) == 0)
}

func (p *pass) appliedDigest(live *unstructured.Unstructured) string {
	owned, name := "", fieldManager(p.obj)
	for _, entry := range live.GetManagedFields() {
		if entry.Manager == name && entry.Operation == metav1.ManagedFieldsOperationApply && entry.FieldsV1 != nil {
			owned = string(entry.FieldsV1.GetRawBytes())
		}
	}
	return host.Digest(p.obj.UID, p.obj.Generation, live.GetUID(), owned)
}

// writeFailure tells a missing namespace and an outage from a refusal of the manifest.
func (p *pass) writeFailure(ctx context.Context, at place, err error) error {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || apierrors.IsServiceUnavailable(err) {
		return redact(at.GroupKind, err)
	}
	details := status.ErrStatus.Details
	if apierrors.IsNotFound(err) && details != nil && details.Kind == namespaces.Resource ||
		apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		p.await(ctx, at.workspace, remote.Subject{Resource: namespaces, Name: at.namespace, ClusterUID: at.cluster.UID})
		return fault.Problemf(waitingForNamespace, "the namespace %s does not exist in %s, or is being deleted",
			at.namespace, at.workspace.Path)
	}
	return fault.Problemf(applyFailed, "%v", redact(at.GroupKind, err))
}

// redact withholds what a server says about a Secret, since validation and webhooks quote values.
func redact(kind schema.GroupKind, err error) error {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || !isSecret(kind) {
		return err
	}
	answer := strings.TrimSpace(fmt.Sprint(status.ErrStatus.Code, " ", status.ErrStatus.Reason))
	if details := status.ErrStatus.Details; details != nil {
		for _, cause := range details.Causes {
			if cause.Field != "" {
				answer += fmt.Sprintf(", %s at %s", cause.Type, cause.Field)
			}
		}
	}
	return fmt.Errorf("the server answered %s; its message is withheld, as it could quote the Secret", answer)
}
