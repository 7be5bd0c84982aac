package tenancy

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

const (
	// laterBasesAnnotation pins the types that a workspace's own has come to extend since its creation. Only their manifests hold.
	laterBasesAnnotation = "internal.tenancy.kcp.io/later-type-ids"
	basesResolved        = "TypeBasesResolved"
	// ofBases is the last argument of a spread whose type has other bases.
	ofBases = "bases"
)

// manifestTypes returns the types whose manifests a LogicalCluster gets, with its own last.
func manifestTypes(annotations map[string]string) []typeID {
	pinned := pinnedTypes(annotations)
	return slices.Insert(pinned, max(len(pinned)-1, 0), parseTypeIDs(annotations[laterBasesAnnotation])...)
}

// ObserveType carries a change of a type's manifests or bases to this shard's workspaces. Its deletion changes nothing.
func (m *Manifests) ObserveType(tx *kv.Tx, change object.Change) error {
	if change.New == nil {
		return nil
	}
	old, errOld := m.types.Open(change.Old)
	next, errNext := m.types.Open(change.New)
	if err := errors.Join(errOld, errNext); err != nil {
		return err
	}
	changed := typeID{change.Cluster, change.Name}
	if !changed.isStock() {
		if unused, err := tx.Empty(members(changed)); err != nil || unused {
			return err
		}
	} else if old == nil {
		old = &tenancy.WorkspaceType{Spec: stockTypes[change.Name]}
	}
	if old == nil || !equality.Semantic.DeepEqual(old.Spec.Extend, next.Spec.Extend) {
		m.spreadingManifests.Add(tx, string(change.Cluster), change.Name, ofBases)
	}
	if old == nil || !slices.EqualFunc(old.Spec.Manifests, next.Spec.Manifests, sameManifest) {
		m.spreadingManifests.Add(tx, string(change.Cluster), change.Name)
	}
	return nil
}

// spread adds a job for each workspace of a type, so that one in trouble holds up no other. The root takes no manifests.
func (m *Manifests) spread(job *jobs.Job) error {
	changed, next := typeID{logicalcluster.ID(job.Args[0]), job.Args[1]}, m.applying
	if len(job.Args) > 2 {
		next = m.extending
	}
	keys := m.candidates(changed)
	return job.Walk(keys, func(entry *kv.Entry) error {
		id := logicalcluster.ID(keys.Split(entry.Key)[0])
		lc, err := m.logicalCluster(job.Reader, id)
		if err != nil || lc == nil || id == logicalcluster.Root || !slices.Contains(manifestTypes(lc.Annotations), changed) {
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
	lc, err := m.logicalCluster(r, id)
	if err != nil || lc == nil || object.Terminating(lc) {
		return err
	}
	pinned := pinnedTypes(lc.Annotations)
	own := pinned[len(pinned)-1]
	types, err := m.resolve(r, &directory.Info{ID: id}, tenancy.WorkspaceTypeReference{Name: own.name, Path: string(own.cluster)},
		func(base typeID) (bool, error) {
			// As at its creation, a workspace gets only what its creator may use, and a home whatever its type says.
			if lc.Spec.CreatedBy == nil || own == (typeID{logicalcluster.Root, homeType}) ||
				slices.Contains(manifestTypes(lc.Annotations), base) {
				return true, nil
			}
			return m.env.Granted(job.Context(), base.cluster, typeAttributes(asUser(lc.Spec.CreatedBy), "use", base.name))
		})
	_, refused := errors.AsType[typeError](err)
	if err != nil && !refused {
		return job.RetryIfShardDown(err)
	}
	later := slices.DeleteFunc(types, func(found *foundType) bool { return refused || slices.Contains(pinned, found.id()) })
	return job.Update(func(tx *kv.Tx) error {
		for _, found := range later {
			if err := m.env.Copies.Keep(&tx.Reader, directory.ReplicationSet(found.home.ID), found.id().unit()); err != nil {
				return err
			}
		}
		return m.clusters.Edit(tx, id, func(lc *core.LogicalCluster) error {
			if refused {
				// The cause could tell of workspaces that the reader cannot see.
				lc.Status.Conditions.MarkFalse(basesResolved, "WorkspaceTypesInvalid", conditions.SeverityError,
					"the workspace's type has come to extend one that does not exist, or that the workspace's creator may not use")
				return nil
			}
			lc.Status.Conditions.MarkTrue(basesResolved)
			if later.pinned() != lc.Annotations[laterBasesAnnotation] {
				object.Annotate(lc, laterBasesAnnotation, later.pinned())
				m.applying.Add(tx, string(id))
			}
			return nil
		})
	})
}
