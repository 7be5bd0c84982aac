package syncer

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// relatedCopy is one that an original has needed so far.
type relatedCopy struct {
	place relatedPlace
	// rule is the hash of an identifier.
	rule string
}

// fate is what an original does with a related copy. While others need that copy, it is never deleted.
type fate int

const (
	stillNeeded fate = iota
	leftBehind
	deleted
)

// removeRelated is for an original whose copy has gone.
func (p *pass) removeRelated(ctx context.Context, id identity, joined []unstructured.Unstructured) error {
	return p.pruneRelated(ctx, id, append(namesOf(joined), p.kind.Rules.Naming.Shared), func(c relatedCopy) fate {
		for _, rule := range p.kind.Rules.Related {
			if rules.Hash(rule.Identifier) == c.rule && rule.Cleanup == v1alpha1.Orphan {
				return leftBehind
			}
		}
		return deleted
	})
}

// pruneRelated decides on each related copy of an original: in its workspace, and in the given namespaces of the service cluster.
func (p *pass) pruneRelated(ctx context.Context, id identity, inCluster []string, decide func(relatedCopy) fate) (err error) {
	type search struct {
		side      v1alpha1.Side
		resource  schema.GroupVersionResource
		namespace string
	}
	searches := sets.New[search]()
	for _, rule := range p.kind.Rules.Related {
		side := rule.Origin.Other()
		resource := rule.Resources[side]
		if side == v1alpha1.Workspace || !p.kind.Related[resource].Namespaced {
			searches.Insert(search{side, resource, ""})
			continue
		}
		where := slices.Clone(inCluster)
		if rule.Namespaces != nil {
			where = append(where, rule.Namespaces.Constant)
		}
		for _, namespace := range where {
			if namespace != "" {
				searches.Insert(search{side, resource, namespace})
			}
		}
	}
	user := p.relatedUser(id)
	for s := range searches {
		if s.side == v1alpha1.Workspace && p.workspace == nil {
			continue
		}
		found, errList := p.list(ctx, s.side, s.resource, s.namespace, metav1.ListOptions{LabelSelector: user})
		// A tenant that withdraws a claim keeps what it has got, and must still be able to delete its object.
		if fault.ReasonOf(errList, "") != claimNotAccepted {
			err = errors.Join(err, errList)
		}
		for i := range found {
			object := &found[i]
			if _, isOurs := p.relatedOwnerOf(s.side, object); isOurs {
				f := decide(relatedCopy{relatedPlace{s.side, s.resource.GroupResource(), placeOf(object)}, object.GetLabels()[user]})
				err = errors.Join(err, p.letGo(ctx, s.side, s.resource, object, user, f))
			}
		}
	}
	return err
}

func (p *pass) letGo(
	ctx context.Context, side v1alpha1.Side, resource schema.GroupVersionResource, object *unstructured.Unstructured, user string, f fate,
) (err error) {
	objects := p.objects(side, resource, object.GetNamespace())
	switch {
	case f == stillNeeded || object.GetDeletionTimestamp() != nil:
	case f == deleted && len(usersOf(object)) == 1:
		err = deleteUnchanged(ctx, objects, object)
	default:
		_, err = metadataPatch{Labels: map[string]*string{user: nil}}.send(ctx, objects, object)
	}
	if side == v1alpha1.Workspace && isRefusal(err) {
		return nil // the tenant's own choice, by a claim without the verb or by a webhook
	}
	return refusal(describeSide(side)+" refuses to delete "+object.GetName(), ignoreNotFound(err))
}
