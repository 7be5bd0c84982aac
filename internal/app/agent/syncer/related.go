package syncer

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/coppice-dev/coppice/internal/app/agent/publish"
	"github.com/coppice-dev/coppice/internal/app/agent/rules"
	"github.com/coppice-dev/coppice/internal/app/agent/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/fault"
)

// relatedPlace is where the copy of a related object is.
type relatedPlace struct {
	side     v1alpha1.Side
	resource schema.GroupResource
	types.NamespacedName
}

// relatedSync carries out one rule for one primary object.
type relatedSync struct {
	*pass
	rule    *rules.Related
	primary rules.Primary
	// from and to are the resource on the side of its origin, and on the other.
	from, to publish.Endpoint
	// wanted has the source of each copy that this or an earlier rule wants.
	wanted map[relatedPlace]types.UID
}

// relatedUser is the label by which an original needs a related copy. Its value is the hash of the rule's identifier.
func (p *pass) relatedUser(id identity) string {
	return v1alpha1.UserPrefix(p.agent) + rules.Hash(string(id.UID))
}

func (p *pass) syncRelated(ctx context.Context, primary rules.Primary) (err error) {
	if len(p.kind.Rules.Related) == 0 {
		return nil
	}
	wanted, spared := map[relatedPlace]types.UID{}, map[string]bool{}
	for _, rule := range p.kind.Rules.Related {
		errRule := (&relatedSync{pass: p, rule: rule, primary: primary, wanted: wanted}).run(ctx)
		// What a failed rule wants is in doubt.
		spared[rules.Hash(rule.Identifier)], err = errRule != nil || rule.Cleanup != v1alpha1.MatchOrigin, errors.Join(err, errRule)
	}
	where := []string{primary.Copy.GetNamespace()}
	if slices.ContainsFunc(p.kind.Rules.Related, func(r *rules.Related) bool {
		return r.Origin == v1alpha1.Workspace && r.Namespaces != nil
	}) {
		joined, errList := p.joinedNamespaces(ctx)
		if errList != nil {
			return errors.Join(err, errList)
		}
		where = append(where, namesOf(joined)...)
	}
	return errors.Join(err, p.pruneRelated(ctx, identity{p.Ref, primary.Original.GetUID()}, where, func(c relatedCopy) fate {
		if _, ok := wanted[c.place]; ok || spared[c.rule] {
			return stillNeeded
		}
		return deleted
	}))
}

func (r *relatedSync) run(ctx context.Context) (err error) {
	origin := r.rule.Origin
	if r.from, err = r.describe(ctx, origin, r.rule); err != nil {
		return err
	}
	if r.to, err = r.describe(ctx, origin.Other(), r.rule); err != nil {
		return err
	}
	pairs, err := r.namespacePairs(ctx)
	if err != nil {
		return err
	}
	for _, in := range pairs {
		err = errors.Join(err, r.syncNamespace(ctx, in))
	}
	return err
}

// namespacePairs has no name for a side on which the resource is cluster-scoped.
func (r *relatedSync) namespacePairs(ctx context.Context) (pairs []rules.Pair, err error) {
	origin := r.rule.Origin
	pairs = []rules.Pair{{From: r.primary.On(origin).GetNamespace(), To: r.primary.On(origin.Other()).GetNamespace()}}
	if r.rule.Namespaces != nil {
		pairs, err = r.rule.Namespaces.Find(r.primary, func(selector labels.Selector) ([]unstructured.Unstructured, error) {
			query := selector.String()
			if origin == v1alpha1.Service && !r.rule.Namespaces.Fixed {
				query += "," + v1alpha1.ClusterLabel + "=" + r.Cluster
			}
			r.follow(origin, namespaces, "", "")
			return r.list(ctx, origin, namespaces, "", metav1.ListOptions{LabelSelector: query})
		})
	}
	for i := range pairs {
		if !r.from.Namespaced {
			pairs[i].From = ""
		}
		if !r.to.Namespaced {
			pairs[i].To = ""
		}
	}
	return pairs, err
}

func (r *relatedSync) syncNamespace(ctx context.Context, in rules.Pair) error {
	origin := r.rule.Origin
	var reach reach
	if origin == v1alpha1.Service {
		var err error
		if reach, err = r.reachOf(ctx, in.From); err != nil || reach == absent {
			return err
		}
	}
	names, err := r.rule.Names.Find(r.primary, func(selector labels.Selector) ([]unstructured.Unstructured, error) {
		r.follow(origin, r.from.Resource, in.From, "")
		found, err := r.list(ctx, origin, r.from.Resource, in.From, metav1.ListOptions{LabelSelector: selector.String()})
		// A selector must not find what has come from the other side, or copies would go round.
		return slices.DeleteFunc(found, func(source unstructured.Unstructured) bool {
			o, isCopy := ownerOf(&source)
			return isCopy && o.UID == "" || reach == shared && !r.mayRead(&source)
		}), err
	})
	if err != nil {
		return err
	}
	for _, name := range names {
		r.follow(origin, r.from.Resource, in.From, name.From)
		source, errSource := r.get(ctx, origin, r.from.Resource, in.From, name.From)
		// What the tenant may not read looks the same as what does not exist.
		if errSource == nil && source != nil && (reach != shared || r.mayRead(source)) {
			errSource = r.copy(ctx, source, types.NamespacedName{Namespace: in.To, Name: name.To})
		}
		err = errors.Join(err, errSource)
	}
	return err
}

// copy makes or mends one related copy. If several originals need it, the first of its users writes it.
func (r *relatedSync) copy(ctx context.Context, source *unstructured.Unstructured, place types.NamespacedName) error {
	side := r.rule.Origin.Other()
	taken := fault.Problemf(nameTaken, "the %s %s is not copied, since its name is taken in %s",
		r.to.Kind, qualified(place.Namespace, place.Name), describeSide(side))
	key := relatedPlace{side, r.to.Resource.GroupResource(), place}
	if earlier, ok := r.wanted[key]; ok {
		if earlier != source.GetUID() {
			return taken
		}
		return nil
	}
	r.wanted[key] = source.GetUID()
	if side == v1alpha1.Service {
		if usable, err := r.prepareToWrite(ctx, place); err != nil || !usable {
			return err
		}
	}
	r.follow(side, r.to.Resource, place.Namespace, place.Name)
	existing, err := r.get(ctx, side, r.to.Resource, place.Namespace, place.Name)
	if err != nil {
		return err
	}

	objects, user := r.objects(side, r.to.Resource, place.Namespace), r.relatedUser(identity{r.Ref, r.primary.Original.GetUID()})
	own := labels.Merge(r.kind.copyLabels(r.agent), labels.Set{v1alpha1.ClusterLabel: r.Cluster, user: rules.Hash(r.rule.Identifier)})
	mark := r.relatedOwner(side, r.from.Resource.GroupResource(), placeOf(source), place)
	if existing != nil {
		present, isOurs := r.relatedOwnerOf(side, existing)
		others := slices.DeleteFunc(usersOf(existing), func(key string) bool { return key == user })
		switch {
		case !isOurs || present != mark && len(others) > 0:
			return taken
		case existing.GetDeletionTimestamp() != nil:
			return nil
		case len(others) > 0 && others[0] < user:
			if existing.GetLabels()[user] != own[user] {
				_, err = metadataPatch{Labels: map[string]*string{user: new(own[user])}}.send(ctx, objects, existing)
			}
			return err
		}
		for _, other := range others {
			own[other] = existing.GetLabels()[other]
		}
	}

	mutated, err := r.rule.Spec.Apply(source, existing)
	if err != nil {
		return err
	}
	desired, err := desiredCopy(mutated, r.to, place, own, map[string]string{v1alpha1.OwnerAnnotation: mark.String()})
	if err != nil {
		return err
	}
	written, err := apply(ctx, objects, desired, existing)
	switch missing, _ := whatIsMissing(err); {
	case side == v1alpha1.Workspace && missing == namespaces.Resource:
		return fault.Problemf(refused, "the %s %s is not copied: %v", r.to.Kind, place.Name, err)
	case side == v1alpha1.Workspace && existing == nil && missing == r.to.Resource.Resource:
		return taken // by an object that the claim's selector hides
	case err == nil && r.rule.SyncStatus:
		err = statusMove{r.rule.Status, source, written, written.GetGeneration(), r.to.HasStatus}.write(ctx, objects)
	}
	return refusal(describeSide(side)+" refuses the "+r.to.Kind+" "+place.Name, err)
}

// relatedOwner names no agent in the service cluster, where two agents that need the same object of a tenant share its copy.
func (p *pass) relatedOwner(side v1alpha1.Side, resource schema.GroupResource, source, place types.NamespacedName) owner {
	o := owner{Resource: resource.String(), Copy: qualified(place.Namespace, place.Name)}
	o.Ref = Ref{p.Cluster, source.Namespace, source.Name}
	if side == v1alpha1.Workspace {
		o.Agent = p.agent
	}
	return o
}

// relatedOwnerOf reports false for an object that is no related copy for this consumer, or that this agent may not change.
func (p *pass) relatedOwnerOf(side v1alpha1.Side, object metav1.Object) (owner, bool) {
	o, ok := ownerOf(object)
	return o, ok && o.UID == "" && o.Cluster == p.Cluster && (side == v1alpha1.Service || o.Agent == p.agent)
}

func describeSide(side v1alpha1.Side) string {
	if side == v1alpha1.Service {
		return "the service cluster"
	}
	return "the workspace"
}

func namesOf(objects []unstructured.Unstructured) (names []string) {
	for _, object := range objects {
		names = append(names, object.GetName())
	}
	return names
}
