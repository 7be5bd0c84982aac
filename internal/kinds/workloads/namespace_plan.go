package workloads

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	schedulingv1alpha1 "github.com/coppice-dev/coppice/apis/scheduling/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/assignment"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/stock"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// plan is the next step for one namespace.
type plan struct {
	old, next *corev1.Namespace
	assigned  assignment.Assignment
	// contents cover the objects in it that its present provider may have copied.
	contents []kv.Prefix
	// released are the finalizers of the targets that lose sight of it.
	released []string
	// arrives is set if it gets a new target, and waits if the step after this depends on its contents.
	arrives, waits bool
}

func (p *plan) changes() bool { return !equality.Semantic.DeepEqual(p.old, p.next) }

// plan only reads. It returns nil if there is no such namespace.
func (s *Scheduler) plan(r *kv.Reader, id logicalcluster.ID, name string) (*plan, error) {
	ns, err := s.deps.Namespaces.Get(r, id, "", name)
	if err != nil || ns == nil {
		return nil, err
	}
	before, errAssignment := assignment.Of(ns.Annotations)
	f, errFleet := s.fleetOf(r, before.Provider)
	bound, errBound := s.boundFrom(r, id, before.Provider)
	if err := errors.Join(errAssignment, errFleet, errBound); err != nil {
		return nil, err
	}
	p := &plan{old: ns, next: ns.DeepCopy(), assigned: before, contents: contentsOf(bound, id, name)}
	a := &p.assigned
	holds := func(target string) bool {
		return slices.Contains(ns.Finalizers, assignment.Finalizer(before.Provider, target))
	}
	for _, target := range before.Targets() {
		if named(f.targets, target) == nil || slices.Contains(before.Leaving, target) && !holds(target) {
			a.Forget(target)
			p.released = append(p.released, assignment.Finalizer(before.Provider, target))
		}
	}
	p.next.Finalizers = slices.DeleteFunc(p.next.Finalizers, func(one string) bool { return slices.Contains(p.released, one) })

	var chosen choice
	if isPlaceable(ns) {
		now := situation{
			workspace: id, provider: a.Provider, present: named(f.targets, a.Target),
			allowsLoss: ns.Annotations[apis.AllowDataLossAnnotation] == "true",
		}
		if now.offers, err = s.offersTo(r, id, ns); err != nil {
			return nil, err
		}
		// The contents are read only if the namespace would otherwise leave its target.
		if chosen = choose(now); now.present != nil && (chosen.target != a.Target || chosen.provider != a.Provider) && holds(a.Target) {
			if now.hasVolumes, err = s.hasVolumes(r, ns, p.contents); err != nil {
				return nil, err
			}
			chosen = choose(now)
		}
		p.follow(chosen)
	}
	if a.Previous != "" {
		if p.waits, err = s.awaitsHandover(r, *a, p.contents); err != nil {
			return nil, err
		} else if !p.waits {
			a.EndHandover()
		}
	}
	p.waits = p.waits || chosen.reason == assignment.HasVolumes
	p.arrives = a.Target != "" && (a.Target != before.Target || a.Provider != before.Provider)
	show(p.next, *a, chosen.reason)
	return p, nil
}

// follow takes a namespace to another provider only after it has left all the targets of the present one.
func (p *plan) follow(chosen choice) {
	a := &p.assigned
	if len(a.Targets()) == 0 {
		a.Provider = chosen.provider
	}
	if chosen.provider != a.Provider {
		chosen.target = ""
	}
	a.MoveTo(chosen.target, p.old.ResourceVersion)
}

func (s *Scheduler) offersTo(r *kv.Reader, id logicalcluster.ID, ns *corev1.Namespace) (offers []offer, _ error) {
	placements, err := s.placements.Get(r, PlacementResource.In(id, ""))
	if err != nil {
		return nil, err
	}
	for _, p := range placements {
		selected, provider := p.Status.SelectedLocation, providerOf(p)
		if !matches(p.Spec.NamespaceSelector, ns.Labels) {
			continue
		}
		if selected == nil { // the tenant still wants it to run, so a slip with a location selector must not stop it
			offers = append(offers, offer{provider: provider})
			continue
		}
		f, errFleet := s.fleetOf(r, provider)
		bound, errBound := s.boundFrom(r, id, provider)
		if err := errors.Join(errFleet, errBound); err != nil {
			return nil, err
		}
		if location := named(f.locations, selected.LocationName); location != nil &&
			p.Status.Conditions.IsTrue(schedulingv1alpha1.PlacementReady) {
			offers = append(offers, offer{provider: provider, members: f.in(location), eligible: f.eligible(location, bound)})
		} else {
			offers = append(offers, offer{provider: provider, invalid: true})
		}
	}
	return offers, nil
}

func (s *Scheduler) hasVolumes(r *kv.Reader, ns *corev1.Namespace, contents []kv.Prefix) (bool, error) {
	if ns.Annotations[assignment.VolumesAnnotation] != "" {
		return true, nil
	}
	return s.anyObject(r, contents, func(stored *object.Stored, _ *metav1.ObjectMeta) (bool, error) {
		resource := stored.Resource.GroupResource()
		return resource == stock.Claims || resource == stock.StatefulSets && len(stock.Parse(stored.Data).Spec.VolumeClaimTemplates) > 0,
			nil
	})
}

// awaitsHandover reports whether an object still needs its copy on the previous target.
func (s *Scheduler) awaitsHandover(r *kv.Reader, a assignment.Assignment, contents []kv.Prefix) (bool, error) {
	finalizer := assignment.Finalizer(a.Provider, a.Previous)
	return s.anyObject(r, contents, func(_ *object.Stored, meta *metav1.ObjectMeta) (bool, error) {
		return slices.Contains(meta.Finalizers, finalizer) && !object.Terminating(meta) &&
			meta.Annotations[assignment.HandoverAnnotation] != a.Handover, nil
	})
}
