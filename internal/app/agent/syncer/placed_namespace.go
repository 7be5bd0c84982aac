package syncer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	"github.com/coppice-dev/coppice/internal/app/agent/confine"
	"github.com/coppice-dev/coppice/internal/app/agent/publish"
	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/app/agent/watch"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/assignment"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/stock"
)

var claims = stock.Claims.WithVersion("v1")

// NamespacesKind is the name under which a sync target's engine must be given the Kind of Namespaces.
const NamespacesKind = "namespaces"

// Namespaces is that Kind's resource on both sides.
var Namespaces = publish.Endpoint{Resource: namespaces, Kind: "Namespace", HasStatus: true}

func (k *Kind) isNamespaces() bool { return k.Placed != nil && k.Source.Resource == namespaces }

// placedAt returns the place of the copy. Objects keep their names, so that they can refer to each other.
func (p *pass) placedAt() types.NamespacedName {
	const readable, unique = 24, 8
	original := cmp.Or(p.Namespace, p.Name)
	// The hash also keeps apart two targets that share a cluster.
	hash := rules.Hash(assignment.Key(p.kind.Placed.Provider, p.kind.Placed.Target) + "/" + original)
	name := p.Cluster + "-" + original[:min(len(original), readable)] + "-" + hash[:unique]
	if p.kind.isNamespaces() {
		return types.NamespacedName{Name: name}
	}
	return types.NamespacedName{Namespace: name, Name: p.Name}
}

// namespaceTask has no kind while the engine's kinds are being replaced.
func (p *pass) namespaceTask() task {
	p.kind.engine.mu.Lock()
	defer p.kind.engine.mu.Unlock()
	return task{p.kind.engine.kinds[NamespacesKind], Ref{Cluster: p.Cluster, Name: p.Namespace}}
}

// wakeNamespace is for an object that has let go. Its namespace may be waiting for that.
func (p *pass) wakeNamespace() {
	if t := p.namespaceTask(); t.kind != nil && p.Namespace != "" {
		t.kind.wake(t.Ref, background)
	}
}

// enterNamespace makes sure of an object's namespace in the cluster. It reports false while that is being deleted.
func (p *pass) enterNamespace(ctx context.Context, original *unstructured.Unstructured) (usable bool, _ error) {
	t := p.namespaceTask()
	if t.kind == nil {
		return false, errors.New("the target's terms are being replaced")
	}
	own := &pass{task: t, agent: p.agent, url: p.url, cluster: p.cluster, workspace: p.workspace}
	_, usable, err := own.ensureNamespace(ctx, original)
	if err != nil || usable {
		return usable, err
	}
	p.follow(v1alpha1.Service, namespaces, "", p.placedAt().Namespace)
	if original, err = find(ctx, own.originals(), own.Name); err != nil || original == nil {
		return false, err
	}
	_, usable, err = own.ensureNamespace(ctx, original) // it may have gone before the agent looked out for that
	return usable, err
}

// ensureNamespace makes or mends the copy of a Namespace with its guards, and returns the original as it is now.
func (p *pass) ensureNamespace(
	ctx context.Context, original *unstructured.Unstructured,
) (_ *unstructured.Unstructured, usable bool, err error) {
	if original, err = p.finalize(ctx, original); err != nil {
		return nil, false, err
	}
	copied, err := p.findCopy(ctx, identity{p.Ref, original.GetUID()})
	if err == nil {
		copied, err = p.writeCopy(ctx, rules.Consumer{ID: p.Cluster}, original, copied)
	}
	if err != nil || copied.GetDeletionTimestamp() != nil {
		return original, false, err
	}
	// This comes first, since it waits until the agent's admission policy knows the namespace.
	if err := p.kind.engine.AllowSecrets(ctx, copied.GetName()); err != nil {
		return nil, false, err
	}
	for _, guard := range p.kind.Placed.Terms.Guards(p.Cluster) {
		if err := p.writeGuard(ctx, copied.GetName(), guard); err != nil {
			return nil, false, refusal("the service cluster refuses the namespace's "+guard.Kind, err)
		}
	}
	return original, true, nil
}

// writeGuard leaves one that is not the agent's, which is how the cluster's admin makes an exception.
func (p *pass) writeGuard(ctx context.Context, namespace string, guard confine.Guard) error {
	objects := p.objects(v1alpha1.Service, guard.Resource, namespace)
	existing, err := find(ctx, objects, confine.GuardName)
	if err != nil || existing != nil && existing.GetLabels()[v1alpha1.AgentLabel] != p.agent {
		return err
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(guard.Object)
	if err != nil {
		return err
	}
	desired, err := desiredCopy(&unstructured.Unstructured{Object: content}, publish.Endpoint{Resource: guard.Resource, Kind: guard.Kind},
		types.NamespacedName{Namespace: namespace, Name: confine.GuardName}, map[string]string{v1alpha1.AgentLabel: p.agent}, nil)
	if err == nil {
		_, err = apply(ctx, objects, desired, existing)
	}
	return err
}

// syncNamespace also tells the scheduler whether the namespace has volumes. Those of a StatefulSet have no originals, and outlive it.
func (p *pass) syncNamespace(ctx context.Context, original *unstructured.Unstructured, runs bool) error {
	if !runs && !slices.Contains(original.GetFinalizers(), p.kind.finalizer(p.agent)) {
		return nil
	}
	name := p.placedAt().Name
	p.follow(v1alpha1.Service, confine.NetworkPolicies, name, confine.GuardName)
	p.follow(v1alpha1.Service, confine.ResourceQuotas, name, confine.GuardName)
	p.follow(v1alpha1.Service, claims, name, "")
	original, usable, err := p.ensureNamespace(ctx, original)
	if err != nil || !usable || !runs {
		return err
	}
	found, err := p.list(ctx, v1alpha1.Service, claims, name, metav1.ListOptions{Limit: 1})
	if err != nil || len(found) > 0 == (original.GetAnnotations()[assignment.VolumesAnnotation] != "") {
		return err
	}
	var note *string
	if len(found) > 0 {
		note = new("true")
	}
	_, err = metadataPatch{Annotations: map[string]*string{assignment.VolumesAnnotation: note}}.send(ctx, p.originals(), original)
	return err
}

// hasFinalizedObjects reports whether an original in this Namespace may still have a copy, as it does under a hold.
func (p *pass) hasFinalizedObjects(ctx context.Context) (bool, error) {
	e := p.kind.engine
	e.mu.Lock()
	kinds := slices.Collect(maps.Values(e.kinds))
	e.mu.Unlock()
	workspace, err := metadata.NewForConfigAndClient(e.coppice.in(p.url, p.Cluster), e.coppice.http)
	found := false
	for i := 0; err == nil && !found && i < len(kinds); i++ {
		if !kinds[i].isNamespaces() {
			err = each(ctx, workspace.Resource(kinds[i].Exported.Resource).Namespace(p.Name), "", func(original *watch.Object) error {
				found = found || slices.Contains(original.Finalizers, p.kind.finalizer(p.agent))
				return nil
			})
		}
	}
	return found, err
}

// placedNamespace is joinedNamespaces for a sync target.
func (p *pass) placedNamespace(ctx context.Context) ([]unstructured.Unstructured, error) {
	if len(p.kind.Rules.Related) == 0 {
		return nil, nil
	}
	found, err := find(ctx, p.cluster.Resource(namespaces), p.placedAt().Namespace)
	if err != nil || found == nil || found.GetDeletionTimestamp() != nil || !p.isTenants(found) {
		return nil, err
	}
	return []unstructured.Unstructured{*found}, nil
}
