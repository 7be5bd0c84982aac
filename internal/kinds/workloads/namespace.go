package workloads

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/workloads/assignment"
	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Nothing is placed from these.
var systemNamespaces = []string{metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease, "kcp-system"}

func isPlaceable(ns *corev1.Namespace) bool {
	return !slices.Contains(systemNamespaces, ns.Name) && !object.Terminating(ns)
}

func labelsOfPlaceable(all []*corev1.Namespace) (placeable []labels.Set, _ error) {
	for _, ns := range all {
		if isPlaceable(ns) {
			placeable = append(placeable, ns.Labels)
		}
	}
	return placeable, nil
}

func (s *Scheduler) installNamespaces() {
	s.reviewing = s.deps.Jobs.Register("place-all", s.reviewAll)
	s.placing = s.deps.Jobs.Register("place", s.place)
	s.announcing = s.deps.Jobs.Register("place-announce", s.announce)
}

// ObserveNamespace has a namespace placed, or moved on. In a workspace without Placements it reads nothing that the write has not.
func (s *Scheduler) ObserveNamespace(tx *kv.Tx, change object.Change) error {
	id := string(change.Cluster)
	info, errInfo := s.deps.Clusters.Get(&tx.Reader, change.Cluster)
	before, errBefore := metaOf(change.Old)
	after, errAfter := metaOf(change.New)
	was, errWas := assignment.Of(before.Annotations)
	is, errIs := assignment.Of(after.Annotations)
	if err := errors.Join(errInfo, errBefore, errAfter, errWas, errIs); err != nil {
		return err
	}
	provider := cmp.Or(is.Provider, was.Provider)
	if provider == "" && (info == nil || !info.HasPlacements) {
		return nil
	}
	if provider != "" && !s.deps.Placement.Owns(provider) && !slices.Equal(was.Targets(), is.Targets()) {
		s.reporting.Add(tx, string(provider))
	}
	if tx.IsOnBehalfOf(s.placing.Key(id, change.Name)) {
		return nil
	}
	if change.New != nil {
		s.placing.Add(tx, id, change.Name)
	}
	if !maps.Equal(before.Labels, after.Labels) || object.Terminating(after) {
		s.selecting.Add(tx, id)
	}
	return nil
}

// metaOf returns empty metadata for nil, and after an error.
func metaOf(stored *object.Stored) (*metav1.ObjectMeta, error) {
	if stored == nil {
		return &metav1.ObjectMeta{}, nil
	}
	meta, err := stored.Meta()
	return cmp.Or(meta, &metav1.ObjectMeta{}), err
}

func (s *Scheduler) reviewAll(job *jobs.Job) error {
	id := logicalcluster.ID(job.Args[0])
	return job.Walk(s.deps.Namespaces.Resource.In(id, ""), func(entry *kv.Entry) error {
		return s.review(job, id, object.RefOf(entry.Key).Name)
	})
}

// review writes nothing for a namespace that is where it should be.
func (s *Scheduler) review(job *jobs.Job, id logicalcluster.ID, name string) error {
	p, err := s.plan(job.Reader, id, name)
	if err != nil || p == nil || !p.changes() {
		return err
	}
	return job.Update(func(tx *kv.Tx) error {
		s.placing.Add(tx, string(id), name)
		return nil
	})
}

// place carries out the plan for one namespace, and stays open while that waits for its objects.
func (s *Scheduler) place(job *jobs.Job) error {
	id, name := logicalcluster.ID(job.Args[0]), job.Args[1]
	job.Reader = job.OnBehalfOf(s.placing.Key(job.Args...))
	p, err := s.plan(job.Reader, id, name)
	if err != nil || p == nil {
		return job.RetryIfShardDown(err)
	}
	if !p.changes() {
		for i := 0; p.waits && i < len(p.contents); i++ {
			job.WaitFor(p.contents[i])
		}
		return nil
	}
	for _, finalizer := range p.released {
		if err := s.removeFinalizer(job, p.contents, finalizer); err != nil {
			return err
		}
	}
	// The next run sees whatever has changed since the plan was made.
	job.RetryAfter(0)
	return job.Update(func(tx *kv.Tx) error {
		present, err := s.deps.Namespaces.Get(&tx.Reader, id, "", name)
		if err != nil || present == nil || present.ResourceVersion != p.old.ResourceVersion {
			return err
		}
		if p.arrives {
			if err := s.deps.Copies.Keep(&tx.Reader, setOf(p.assigned.Provider)); err != nil {
				return err
			}
			s.announcing.Add(tx, string(id), name, string(p.assigned.Provider))
		}
		return s.deps.Namespaces.Put(tx, id, p.next.DeepCopy())
	})
}

// announce gives an event to each object of a namespace, for the watches of the target that has just got it.
func (s *Scheduler) announce(job *jobs.Job) error {
	id := logicalcluster.ID(job.Args[0])
	bound, err := s.boundFrom(job.Reader, id, logicalcluster.ID(job.Args[2]))
	if err != nil {
		return err
	}
	return job.WalkAll(contentsOf(bound, id, job.Args[1]), func(entry *kv.Entry) error {
		return job.Update(func(tx *kv.Tx) error { return s.deps.Objects.Touch(tx, object.RefOf(entry.Key)) })
	})
}

// removeFinalizer finds any to remove only if the target was deleted, or its agent had stopped syncing a kind.
func (s *Scheduler) removeFinalizer(job *jobs.Job, contents []kv.Prefix, finalizer string) error {
	_, err := s.anyObject(job.Reader, contents, func(seen *object.Stored, meta *metav1.ObjectMeta) (bool, error) {
		if !slices.Contains(meta.Finalizers, finalizer) {
			return false, nil
		}
		return false, job.Update(func(tx *kv.Tx) error {
			old, errGet := s.deps.Objects.Get(&tx.Reader, seen.Ref)
			meta, errMeta := metaOf(old)
			if err := errors.Join(errGet, errMeta); err != nil || old == nil {
				return err
			}
			meta = meta.DeepCopy()
			meta.Finalizers = slices.DeleteFunc(meta.Finalizers, func(one string) bool { return one == finalizer })
			next, err := old.WithMeta(meta)
			if err == nil {
				_, err = s.deps.Objects.Write(tx, old, next)
			}
			return err
		})
	})
	return err
}

func contentsOf(bound []*catalog.Entry, id logicalcluster.ID, namespace string) (contents []kv.Prefix) {
	for _, entry := range bound {
		contents = append(contents, entry.Resource.In(id, namespace))
	}
	return contents
}

// anyObject reports whether the test holds for an object below the prefixes.
func (s *Scheduler) anyObject(
	r *kv.Reader, prefixes []kv.Prefix, test func(*object.Stored, *metav1.ObjectMeta) (bool, error),
) (bool, error) {
	for _, prefix := range prefixes {
		for entry, errScan := range r.Scan(prefix) {
			stored, errOpen := s.deps.Objects.Open(r.Context(), entry)
			meta, errMeta := metaOf(stored)
			if err := errors.Join(errScan, errOpen, errMeta); err != nil {
				return false, err
			}
			if holds, err := test(stored, meta); err != nil || holds {
				return holds, err
			}
		}
	}
	return false, nil
}
