package manifests

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

const (
	// notYetApplied is the directory.AwaitingManifestsAnnotation of a new workspace.
	notYetApplied = "they are being applied"
	// roomRetry is for a workspace at its limits, where no one key tells of room.
	roomRetry = 10 * time.Second
)

// Expect holds a new workspace back if its types have manifests. The types are
// preconditions, so that a change to one either is seen here or finds the workspace.
func (m *Manifests) Expect(tx *kv.Tx, id logicalcluster.ID, lc *core.LogicalCluster) error {
	for _, source := range workspacetype.Pinned(lc.Annotations) {
		found, err := m.deps.Types.Object(&tx.Reader, source)
		if err != nil {
			return err
		}
		if found != nil && len(found.Spec.Manifests) > 0 {
			lc.Spec.Initializers = append(lc.Spec.Initializers, workspace.ManifestsInitializer)
			object.Annotate(lc, directory.AwaitingManifestsAnnotation, notYetApplied)
			m.applying.AddAndRun(tx, string(id))
			return nil
		}
	}
	return nil
}

// ObserveArrival has a workspace that has come to this shard catch up with the manifests of its types.
func (m *Manifests) ObserveArrival(tx *kv.Tx, change object.Change) error {
	lc, err := m.deps.Clusters.Store.Open(change.New)
	if err != nil {
		return err
	}
	concerned := lc.Status.Conditions.Get(workspace.ManifestsApplied) != nil
	for _, source := range workspacetype.WithLaterBases(lc.Annotations) {
		found, err := m.deps.Types.Object(tx.WithoutPreconditions(), source)
		if err != nil {
			return err
		}
		concerned = concerned || (found != nil && len(found.Spec.Manifests) > 0)
	}
	if concerned {
		m.applying.Add(tx, string(change.Cluster))
	}
	return nil
}

// application is one run of the job that gives a workspace its manifests.
type application struct {
	*Manifests
	*plan
	job *jobs.Job
	id  logicalcluster.ID
	// blockedBy has what keeps the workspace from taking new objects.
	blockedBy []string
}

// errOutdated ends a run whose job has been added again. The next has newer input.
var errOutdated = errors.New("the manifests have changed")

func (m *Manifests) apply(job *jobs.Job) error {
	a := &application{Manifests: m, job: job, id: logicalcluster.ID(job.Args[0])}
	lc, err := workspace.Cluster(job.Reader, m.deps.Clusters, a.id)
	if err != nil || lc == nil || object.Terminating(lc) {
		return err
	}
	a.plan, err = m.planFor(job.Reader, a.id, workspacetype.WithLaterBases(lc.Annotations))
	if err == nil {
		err = a.run(lc.Annotations[directory.AwaitingManifestsAnnotation] == notYetApplied)
	}
	if errors.Is(err, errOutdated) {
		job.RetryAfter(0)
		return nil
	}
	return job.RetryIfShardDown(err)
}

func (a *application) run(first bool) error {
	if first && len(a.missing) > 0 {
		// It may have had manifests. Creating it again adds the job.
		return a.report(func(lc *core.LogicalCluster) {
			lc.Status.Conditions.MarkFalse(workspace.ManifestsApplied, "WorkspaceTypesInvalid", conditions.SeverityError,
				fmt.Sprintf("the workspace type %q no longer exists", a.missing[0]))
		})
	}
	for _, ref := range inOrder(a.Manifests, a.wanted) {
		if dispute := a.contested[ref]; dispute != "" {
			a.blockedBy = append(a.blockedBy, dispute)
		} else if err := a.write(ref); err != nil {
			return err
		}
	}
	if err := a.prune(); err != nil {
		return err
	}
	if a.job.Waiting() {
		a.job.WaitFor(a.deps.Clusters.Key(a.id))
	}
	return a.report(func(lc *core.LogicalCluster) {
		if len(a.blockedBy) > 0 {
			object.Annotate(lc, directory.AwaitingManifestsAnnotation, a.blockedBy[0])
			lc.Status.Conditions.MarkFalse(workspace.ManifestsApplied, "Obstructed", conditions.SeverityError,
				strings.Join(a.blockedBy[:min(len(a.blockedBy), 5)], "; "))
			return
		}
		delete(lc.Annotations, directory.AwaitingManifestsAnnotation)
		workspace.RemoveInitializer(lc, workspace.ManifestsInitializer)
		lc.Status.Conditions.MarkTrue(workspace.ManifestsApplied)
	})
}

func (a *application) update(attempt func(*kv.Tx) error) error {
	return a.job.Update(func(tx *kv.Tx) error {
		switch current, err := a.job.Current(tx); {
		case err != nil:
			return err
		case !current:
			return errOutdated
		}
		return attempt(tx)
	})
}

func (a *application) report(change func(*core.LogicalCluster)) error {
	return a.update(func(tx *kv.Tx) error {
		return a.deps.Clusters.Edit(tx, a.id, func(lc *core.LogicalCluster) error {
			change(lc)
			return nil
		})
	})
}

// write makes one object what its manifest says, or notes what stands in the way.
func (a *application) write(ref object.Ref) error {
	for again := true; again; {
		err := a.update(func(tx *kv.Tx) (err error) {
			again, err = a.replace(tx, ref, a.wanted[ref])
			return err
		})
		switch {
		case errors.Is(err, errNamespaceGoing):
			a.blockedBy = append(a.blockedBy, fmt.Sprintf("the %s is waiting for its namespace's deletion to finish", ref))
			a.job.WaitFor(a.deps.Core.Namespaces.Resource.In(a.id, ""))
			return nil
		case apierrors.IsForbidden(err):
			a.blockedBy = append(a.blockedBy, err.Error())
			a.job.RetryAfter(roomRetry)
			return nil
		case err != nil:
			return err
		}
	}
	return nil
}

var errNamespaceGoing = errors.New("the namespace is being deleted")

// replace takes over an object of the manifest's name. One that is being deleted must go first, and it then reports again.
func (a *application) replace(tx *kv.Tx, ref object.Ref, wanted *manifest) (again bool, _ error) {
	objects := a.deps.Objects
	if ref.Namespace != "" {
		if open, err := a.deps.Core.Accepts(&tx.Reader, a.id, ref.Namespace); err != nil {
			return false, err
		} else if !open {
			return false, errNamespaceGoing
		}
	}
	stored, err := objects.Get(&tx.Reader, ref)
	if err != nil {
		return false, err
	}
	next := wanted.DeepCopyObject().(object.Object)
	if stored == nil {
		wanted.writer.Strategy.PrepareForCreate(tx.Context(), next)
	} else {
		old, err := wanted.writer.Open(stored)
		if err != nil {
			return false, err
		}
		of, hash := old.GetAnnotations()[tenancy.ManifestOfAnnotation], old.GetAnnotations()[manifestHashAnnotation]
		switch {
		case object.Terminating(old) && ref.Resource == a.deps.Core.Namespaces.Resource:
			return false, errNamespaceGoing
		case object.Terminating(old):
			_, err := objects.Write(tx, stored, nil)
			return true, err
		case (of == wanted.of.String() && hash == wanted.hash) || slices.Contains(a.missing, workspacetype.ParseID(of)):
			return false, nil
		case wanted.hash == "":
			next = old
			next.SetOwnerReferences(nil) // or it could be collected
			delete(next.GetAnnotations(), manifestHashAnnotation)
		default:
			next.SetUID(old.GetUID())
			next.SetCreationTimestamp(old.GetCreationTimestamp())
			next.SetGeneration(old.GetGeneration())
			wanted.writer.Strategy.PrepareForUpdate(tx.Context(), next, old)
		}
	}
	object.Annotate(next, tenancy.ManifestOfAnnotation, wanted.of.String())
	if wanted.hash != "" {
		object.Annotate(next, manifestHashAnnotation, wanted.hash)
	}
	if err := wanted.writer.Put(tx, a.id, next); err != nil {
		return false, err
	}
	return false, a.checkRoom(tx, stored, ref, wanted.of)
}

// checkRoom holds manifests to the workspace's limits, or a tenant could store through a type what it may not store itself.
func (a *application) checkRoom(tx *kv.Tx, old *object.Stored, ref object.Ref, of workspacetype.ID) error {
	objects := a.deps.Objects
	next, err := objects.Get(&tx.Reader, ref)
	if err != nil || of.Cluster == logicalcluster.Root || (old != nil && len(next.Data) <= len(old.Data)) {
		return err
	}
	tx.Grows()
	return a.deps.CheckWrite(tx.Context(), old, next)
}

// prune deletes the objects that no type asks for any more. A namespace may hold the tenant's own, and is only let go.
func (a *application) prune() error {
	prefix, unwanted := manifestIndex.In(string(a.id)), map[object.Ref]bool{}
	for entry, err := range a.job.Scan(prefix) {
		if err != nil {
			return err
		}
		if ref := object.RefOf(kv.Objects.Key(prefix.Split(entry.Key)...)); a.wanted[ref] == nil {
			unwanted[ref] = true
		}
	}
	stillUsed := map[string]bool{}
	for _, ref := range slices.Backward(inOrder(a.Manifests, unwanted)) {
		err := a.update(func(tx *kv.Tx) error {
			stored, err := a.deps.Objects.Get(&tx.Reader, ref)
			if err != nil || stored == nil {
				return err
			}
			meta, err := stored.Meta()
			switch {
			case err != nil:
				return err
			case slices.Contains(a.missing, workspacetype.ParseID(meta.Annotations[tenancy.ManifestOfAnnotation])):
				stillUsed[ref.Namespace] = true
				return nil
			case ref.Resource != a.deps.Core.Namespaces.Resource:
				return a.deps.Objects.Remove(tx, stored)
			case stillUsed[ref.Name]:
				return nil
			}
			return a.deps.Core.Namespaces.Edit(tx, a.id, "", ref.Name, func(ns *corev1.Namespace) error {
				object.KeepAnnotations(nil, ns, tenancy.ManifestOfAnnotation, manifestHashAnnotation)
				return nil
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}
