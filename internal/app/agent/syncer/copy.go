package syncer

import (
	"context"
	"maps"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/coppice-dev/coppice/internal/app/agent/confine"
	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

func (k *runningKind) knownCopy(id identity) (types.NamespacedName, bool) {
	k.engine.mu.Lock()
	defer k.engine.mu.Unlock()
	known, ok := k.copies[id]
	return known.place, ok
}

// remember is for a new copy, whose original may be deleted before the watch has told of it.
func (k *runningKind) remember(id identity, place types.NamespacedName) {
	k.engine.mu.Lock()
	defer k.engine.mu.Unlock()
	if _, known := k.copies[id]; !known {
		k.copies[id] = knownCopy{place: place}
	}
}

func (p *pass) copyLabels() labels.Set {
	own := labels.Merge(p.kind.copyLabels(p.agent), labels.Set{
		v1alpha1.ClusterLabel: p.Cluster, v1alpha1.NamespaceHashLabel: rules.Hash(p.Namespace), v1alpha1.NameHashLabel: rules.Hash(p.Name),
	})
	if p.kind.isNamespaces() {
		own[p.namespaceUser()] = "true"
	}
	return own
}

// findCopy looks by label, and not where the naming rule would put the copy today. It returns nil if there is none.
func (p *pass) findCopy(ctx context.Context, id identity) (*unstructured.Unstructured, error) {
	if p.kind.Placed != nil { // which has only one place
		found, err := find(ctx, p.copies(p.placedAt().Namespace), p.placedAt().Name)
		if err != nil || found == nil || !p.isCopyOf(found, id) {
			return nil, err
		}
		return found, nil
	}
	if place, ok := p.kind.knownCopy(id); ok {
		found, err := find(ctx, p.copies(place.Namespace), place.Name)
		if err != nil || found != nil && p.isCopyOf(found, id) {
			return found, err
		}
	}
	list, err := p.copies("").List(ctx, metav1.ListOptions{LabelSelector: p.copyLabels().String()})
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		if p.isCopyOf(&list.Items[i], id) {
			return &list.Items[i], nil
		}
	}
	return nil, nil
}

func (p *pass) isCopyOf(object *unstructured.Unstructured, id identity) bool {
	original, ok := p.kind.originalOf(object)
	return ok && original == id
}

// writeCopy makes or mends the copy, and returns it. It returns nil while the copy's namespace is being deleted.
func (p *pass) writeCopy(
	ctx context.Context, consumer rules.Consumer, original, existing *unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	id := identity{p.Ref, original.GetUID()}
	mutated, err := p.shape(original, existing)
	if err != nil {
		return nil, err
	}
	var place types.NamespacedName
	if existing != nil {
		place = placeOf(existing)
	} else {
		var usable bool
		if place, usable, err = p.newPlace(ctx, consumer, original); err != nil || !usable {
			return nil, err
		}
		if existing, err = p.claimPlace(ctx, id, place); err != nil {
			return nil, err
		}
	}
	if existing != nil && existing.GetDeletionTimestamp() != nil {
		return existing, nil // it is made again when it has gone
	}

	annotations := map[string]string{
		v1alpha1.OwnerAnnotation:     owner{p.agent, p.kind.resource(), id, qualified(place.Namespace, place.Name)}.String(),
		v1alpha1.NamespaceAnnotation: p.Namespace, v1alpha1.NameAnnotation: p.Name, v1alpha1.UIDAnnotation: string(id.UID),
		v1alpha1.GenerationAnnotation: strconv.FormatInt(original.GetGeneration(), 10), v1alpha1.PathAnnotation: consumer.Path,
	}
	maps.DeleteFunc(annotations, func(_, value string) bool { return value == "" })
	desired, err := desiredCopy(mutated, p.kind.Source, place, p.copyLabels(), annotations)
	if err != nil {
		return nil, err
	}
	written, err := apply(ctx, p.copies(place.Namespace), desired, existing)
	if err != nil {
		return nil, refusal("the service cluster refuses the object", err)
	}
	if existing == nil {
		p.kind.remember(id, place)
	}
	return written, nil
}

func (p *pass) shape(original, existing *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	switch {
	case p.kind.isNamespaces():
		return confine.Namespace(existing), nil
	case p.kind.Placed != nil:
		return p.kind.Placed.Terms.Shape(p.kind.Source.Resource.GroupResource(), p.Cluster, original)
	}
	return p.kind.Rules.Spec.Apply(original, existing)
}

// newPlace returns where a new copy goes. It is not usable while its namespace is being deleted.
func (p *pass) newPlace(
	ctx context.Context, consumer rules.Consumer, original *unstructured.Unstructured,
) (place types.NamespacedName, usable bool, err error) {
	if p.kind.Placed != nil {
		return p.placedAt(), true, nil // enterNamespace has seen to that
	}
	if place, err = p.kind.Rules.Naming.Of(consumer, original, p.kind.Source.Namespaced); err == nil {
		usable, err = p.joinNamespace(ctx, place.Namespace, p.kind.Rules.Naming.PerNamespace)
	}
	return place, usable, err
}

// claimPlace returns nil if the place is free, or else a copy of this original that has lost its labels.
func (p *pass) claimPlace(ctx context.Context, id identity, place types.NamespacedName) (*unstructured.Unstructured, error) {
	holder, err := find(ctx, p.copies(place.Namespace), place.Name)
	if err != nil || holder == nil || p.isCopyOf(holder, id) {
		return holder, err
	}
	if earlier, ok := p.kind.originalOf(holder); ok && earlier.Ref == id.Ref {
		p.follow(v1alpha1.Service, p.kind.Source.Resource, place.Namespace, place.Name)
		return nil, fault.Problemf(nameTaken,
			"the service cluster still has the copy of an earlier object of this name: "+
				"ask the provider to prune it, or choose another name")
	}
	return nil, fault.Problemf(nameTaken, "the name %s is taken in the service cluster", qualified(place.Namespace, place.Name))
}
