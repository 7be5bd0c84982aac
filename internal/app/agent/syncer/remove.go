package syncer

import (
	"context"
	"errors"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// A copy is deleted for one of three reasons, and never because its original is merely absent:
//   - release: the original has just been read, and is being deleted or has left the filter or the sync target.
//   - removeIfDeleted: a watch has reported its deletion, and a read confirms it.
//   - Prune: the provider has asked for it.

// release removes all that was made for an original, and then its finalizer.
func (p *pass) release(ctx context.Context, original *unstructured.Unstructured) error {
	id := identity{p.Ref, original.GetUID()}
	var remaining *unstructured.Unstructured
	var err error
	if isHeld(original) {
		remaining, err = p.findCopy(ctx, id)
	}
	if err == nil && remaining == nil {
		var policy metav1.DeletionPropagation
		if policy, err = propagationOf(original); err == nil {
			remaining, err = p.remove(ctx, id, policy)
		}
	}
	switch {
	case err != nil:
		return err
	case remaining != nil && remaining.GetDeletionTimestamp() != nil && p.kind.isNamespaces():
		// The cluster does the rest.
	case remaining != nil && p.kind.Rules.Syncs:
		return p.bringStatus(ctx, original, remaining)
	case remaining != nil:
		return nil
	case original.GetDeletionTimestamp() == nil && original.Object["status"] != nil:
		// It stays without a copy, so its status is no longer true. One that is a default cannot be removed.
		if err := p.bringStatus(ctx, original, &unstructured.Unstructured{}); err != nil && fault.ReasonOf(err, "") != refused {
			return err
		}
		if original, err = find(ctx, p.originals(), p.Name); err != nil || original == nil {
			return err
		}
	}
	return removeFinalizer(ctx, p.originals(), original, p.kind.finalizer(p.agent))
}

func removeFinalizer(ctx context.Context, objects dynamic.ResourceInterface, original metav1.Object, finalizer string) error {
	i := slices.Index(original.GetFinalizers(), finalizer)
	if i < 0 {
		return nil
	}
	_, err := metadataPatch{Finalizers: new(slices.Delete(original.GetFinalizers(), i, i+1))}.send(ctx, objects, original)
	return ignoreNotFound(err)
}

func isHeld(original *unstructured.Unstructured) bool {
	for key, value := range original.GetAnnotations() {
		if strings.HasPrefix(key, v1alpha1.HoldPrefix) && value != "" {
			return true
		}
	}
	return false
}

// propagationOf refuses an unknown policy, which may be a misspelt wish to keep something.
func propagationOf(original *unstructured.Unstructured) (metav1.DeletionPropagation, error) {
	switch policy := original.GetAnnotations()[v1alpha1.PropagationAnnotation]; strings.ToLower(policy) {
	case "", "background":
		return metav1.DeletePropagationBackground, nil
	case "foreground":
		return metav1.DeletePropagationForeground, nil
	case "orphan":
		return metav1.DeletePropagationOrphan, nil
	default:
		return "", fault.Problemf(invalidAnnotation, "the annotation %s is %.60q: make it background, foreground or orphan",
			v1alpha1.PropagationAnnotation, policy)
	}
}

// removeIfDeleted is for an original whose finalizer was taken off by someone else. It is given what now has the name, or nil.
func (p *pass) removeIfDeleted(ctx context.Context, present *unstructured.Unstructured) (done bool, err error) {
	k := p.kind
	k.engine.mu.Lock()
	deleted, reported := k.deleted[p.Ref]
	k.engine.mu.Unlock()
	if !reported {
		return true, nil
	}
	if present == nil || present.GetUID() != deleted.uid {
		remaining, err := p.remove(ctx, identity{p.Ref, deleted.uid}, metav1.DeletePropagationBackground)
		if err != nil || remaining != nil {
			return false, err
		}
	}
	k.forgetDeletion(p.Ref, deleted.uid)
	return true, nil
}

func (k *runningKind) forgetDeletion(ref Ref, uid types.UID) {
	k.engine.mu.Lock()
	defer k.engine.mu.Unlock()
	if k.deleted[ref].uid == uid {
		delete(k.deleted, ref)
		k.engine.Changed()
	}
}

// remove deletes the copy, and returns it while finalizers keep it. Those may need the related objects, which therefore go after it.
func (p *pass) remove(ctx context.Context, id identity, policy metav1.DeletionPropagation) (remaining *unstructured.Unstructured, _ error) {
	for {
		found, err := p.findCopy(ctx, id)
		if err != nil || found != nil && found.GetDeletionTimestamp() != nil {
			return found, err
		}
		if found == nil {
			break
		}
		if policy == metav1.DeletePropagationOrphan {
			if err := p.keepNamespace(ctx, found.GetNamespace()); err != nil {
				return nil, err
			}
		}
		err = p.copies(found.GetNamespace()).Delete(ctx, found.GetName(), metav1.DeleteOptions{
			Preconditions: metav1.NewUIDPreconditions(string(found.GetUID())), PropagationPolicy: &policy,
		})
		if ignoreNotFound(err) != nil {
			return nil, refusal("the service cluster refuses to delete the object", err)
		}
	}
	joined, err := p.joinedNamespaces(ctx)
	if err == nil {
		err = p.removeRelated(ctx, id, joined)
	}
	if err != nil || p.kind.Placed != nil { // whose namespaces go with their own originals
		return nil, err
	}
	for i := range joined {
		err = errors.Join(err, p.leaveNamespace(ctx, &joined[i]))
	}
	return nil, err
}

// keepNamespace keeps a copy's dependents from going with their namespace.
func (p *pass) keepNamespace(ctx context.Context, name string) error {
	if name == "" {
		return nil
	}
	all := p.cluster.Resource(namespaces)
	namespace, err := find(ctx, all, name)
	if err == nil && namespace != nil && p.isTenants(namespace) {
		_, err = metadataPatch{Annotations: map[string]*string{v1alpha1.KeepAnnotation: new("true")}}.send(ctx, all, namespace)
	}
	return err
}
