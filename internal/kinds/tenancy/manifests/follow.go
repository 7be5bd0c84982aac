package manifests

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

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
	basesResolved = "TypeBasesResolved"
	// ofBases is the last argument of a spread whose type has other bases.
	ofBases = "bases"
)

// ObserveType carries a change of a type's manifests or bases to this shard's workspaces. Its deletion changes nothing.
func (m *Manifests) ObserveType(tx *kv.Tx, change object.Change) error {
	if change.New == nil {
		return nil
	}
	old, errOld := m.deps.Types.Store.Open(change.Old)
	next, errNext := m.deps.Types.Store.Open(change.New)
	if err := errors.Join(errOld, errNext); err != nil {
		return err
	}
	changed := workspacetype.ID{Cluster: change.Cluster, Name: change.Name}
	if !changed.IsDefault() {
		if unused, err := tx.Empty(workspacetype.WorkspacesOf(changed)); err != nil || unused {
			return err
		}
	} else if old == nil {
		old = &tenancy.WorkspaceType{Spec: workspacetype.Defaults[change.Name]}
	}
	if old == nil || !equality.Semantic.DeepEqual(old.Spec.Extend, next.Spec.Extend) {
		m.spreading.Add(tx, string(change.Cluster), change.Name, ofBases)
	}
	if old == nil || !slices.EqualFunc(old.Spec.Manifests, next.Spec.Manifests, sameManifest) {
		m.spreading.Add(tx, string(change.Cluster), change.Name)
	}
	return nil
}

// spread adds a job for each workspace of a type, so that one in trouble holds up no other. The root takes no manifests.
func (m *Manifests) spread(job *jobs.Job) error {
	changed, next := workspacetype.ID{Cluster: logicalcluster.ID(job.Args[0]), Name: job.Args[1]}, m.applying
	if len(job.Args) > 2 {
		next = m.extending
	}
	keys := m.deps.Types.Candidates(changed)
	return job.Walk(keys, func(entry *kv.Entry) error {
		id := logicalcluster.ID(keys.Split(entry.Key)[0])
		lc, err := workspace.Cluster(job.Reader, m.deps.Clusters, id)
		if err != nil || lc == nil || id == logicalcluster.Root || !slices.Contains(workspacetype.WithLaterBases(lc.Annotations), changed) {
			return err
		}
		return job.Update(func(tx *kv.Tx) error {
			next.Add(tx, string(id))
			return nil
		})
	})
}

// findBases follows a change of extend. The types that a workspace was admitted with stay
// whatever it says, or the author of a type could shed the base that let it into the tree.
func (m *Manifests) findBases(job *jobs.Job) error {
	id, r := logicalcluster.ID(job.Args[0]), job.WithConsistency(kv.Fresh)
	lc, err := workspace.Cluster(r, m.deps.Clusters, id)
	if err != nil || lc == nil || object.Terminating(lc) {
		return err
	}
	pinned := workspacetype.Pinned(lc.Annotations)
	own := pinned[len(pinned)-1]
	// As at its creation, a workspace gets only what its creator may use, and a home whatever its type says.
	isHome := own == workspacetype.ID{Cluster: logicalcluster.Root, Name: workspacetype.Home}
	mayUse := func(base workspacetype.ID) (bool, error) {
		if lc.Spec.CreatedBy == nil || isHome || slices.Contains(workspacetype.WithLaterBases(lc.Annotations), base) {
			return true, nil
		}
		return m.deps.Granted(job.Context(), base.Cluster, workspacetype.Attributes(workspace.AsUser(lc.Spec.CreatedBy), "use", base.Name))
	}
	reference := tenancy.WorkspaceTypeReference{Name: own.Name, Path: string(own.Cluster)}
	types, err := m.deps.Types.Resolve(r, &directory.Info{ID: id}, reference, mayUse)
	_, refused := errors.AsType[workspacetype.UnusableError](err)
	if err != nil && !refused {
		return job.RetryIfShardDown(err)
	}
	later := slices.DeleteFunc(types, func(found *workspacetype.Type) bool { return refused || slices.Contains(pinned, found.ID()) })
	return job.Update(func(tx *kv.Tx) error {
		for _, found := range later {
			if err := m.deps.Copies.Keep(&tx.Reader, directory.ReplicationSet(found.Home.ID), found.ID().ReplicationSet()); err != nil {
				return err
			}
		}
		return m.deps.Clusters.Edit(tx, id, func(lc *core.LogicalCluster) error {
			if refused {
				// The cause could tell of workspaces that the reader cannot see.
				lc.Status.Conditions.MarkFalse(basesResolved, "WorkspaceTypesInvalid", conditions.SeverityError,
					"the workspace's type has come to extend one that does not exist, or that the workspace's creator may not use")
				return nil
			}
			lc.Status.Conditions.MarkTrue(basesResolved)
			if later.Pinned() != lc.Annotations[workspacetype.LaterBasesAnnotation] {
				object.Annotate(lc, workspacetype.LaterBasesAnnotation, later.Pinned())
				m.applying.Add(tx, string(id))
			}
			return nil
		})
	})
}
