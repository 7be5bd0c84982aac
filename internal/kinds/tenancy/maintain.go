package tenancy

import (
	"slices"
	"strings"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// members covers the index keys of the workspaces of a type. The stock types
// have none: nearly every workspace has one, and only an admin can change them.
func members(id typeID) kv.Prefix { return membersIn(id.cluster).In(id.name) }

func membersIn(home logicalcluster.ID) kv.Prefix { return kv.Indexes.In("type", string(home)) }

func (t *Tree) installMaintenance() { t.sharing.OnExportChange = t.requestMaintenance }

// IndexByType returns a LogicalCluster's keys among the workspaces of its types.
func IndexByType(stored *object.Stored) (keys []kv.Key, err error) {
	meta, err := stored.Meta()
	if err != nil {
		return nil, err
	}
	for _, id := range manifestTypes(meta.Annotations) {
		if !id.isStock() {
			keys = append(keys, members(id).Key(string(stored.Cluster)))
		}
	}
	return keys, nil
}

// MaintainBinding observes APIBindings. An export's new claims reach each as a change of its status.
func (t *Tree) MaintainBinding(tx *kv.Tx, change object.Change) error {
	if change.Old == nil {
		return nil
	}
	return t.requestMaintenance(tx, change.Cluster)
}

// maintained returns those of a live workspace's types that look after their default bindings.
func (t *Tree) maintained(r *kv.Reader, id logicalcluster.ID) (types lineage, err error) {
	info, err := t.clusters.Get(r, id)
	if err != nil || info == nil || info.Phase == core.PhaseTerminating || info.Phase == core.PhaseDeleting {
		return nil, err
	}
	ids, err := t.lineages.Get(r, t.clusters.Key(id))
	for _, pinned := range ids {
		found, err := t.typeByID(r.WithoutPreconditions(), pinned)
		if err != nil {
			return nil, err
		}
		// The root's own bindings have other names than default bindings get.
		if found != nil && maintains(found.WorkspaceType) && id != logicalcluster.Root {
			types = append(types, found)
		}
	}
	return types, err
}

// ProtectMaintainedBinding refuses the answers to claims that maintain would undo.
func (t *Tree) ProtectMaintainedBinding(r *admissionchain.Request[apis.APIBinding]) error {
	if r.New == nil || (r.Old != nil && sameAnswers(r.Old, r.New)) {
		return nil
	}
	types, err := t.maintained(r.Reader, r.Cluster)
	if err != nil {
		return err
	}
	for _, found := range types {
		for _, entry := range found.Spec.DefaultAPIBindings {
			reference := found.exportOf(entry)
			if defaultBindingName(r.Cluster, reference) != r.New.Name {
				continue
			}
			if undone, err := t.wouldReset(r, reference); err != nil {
				return err
			} else if undone {
				return r.Forbid("the WorkspaceType %s maintains this binding, and accepts all that its export claims: "+
					"ask the type's author to change its defaultAPIBindingLifecycle", found)
			}
		}
	}
	return nil
}

func (t *Tree) wouldReset(r *admissionchain.Request[apis.APIBinding], reference apis.ExportReference) (bool, error) {
	provider, err := t.clusters.Find(r.Reader, r.Cluster, reference.Path)
	if provider == nil {
		return false, err
	}
	export, err := t.sharing.Export(r.Reader, provider.ID, reference.Name)
	if export == nil {
		return false, err
	}
	return (r.Old == nil || apiexport.Binds(r.Old, provider.ID, export)) && !acceptsAll(r.New, export), nil
}

func (t *Tree) requestMaintenance(tx *kv.Tx, id logicalcluster.ID) error {
	types, err := t.maintained(&tx.Reader, id)
	if len(types) > 0 {
		t.maintaining.Add(tx, string(id))
	}
	return err
}

// candidates covers keys whose next segment is a cluster that may have the type.
func (t *Tree) candidates(id typeID) kv.Prefix {
	if id.isStock() {
		return t.clusters.Store.Resource.All()
	}
	return members(id)
}

// spreadType has each workspace of a type look at its default bindings again.
func (t *Tree) spreadType(job *jobs.Job) error {
	changed := typeID{logicalcluster.ID(job.Args[0]), job.Args[1]}
	keys := t.candidates(changed)
	return job.Walk(keys, func(entry *kv.Entry) error {
		id := logicalcluster.ID(keys.Split(entry.Key)[0])
		if ids, err := t.lineages.Get(job.Reader, t.clusters.Key(id)); err != nil || !slices.Contains(ids, changed) {
			return err
		}
		return job.Update(func(tx *kv.Tx) error { return t.requestMaintenance(tx, id) })
	})
}

// maintain adds the default bindings that a workspace lacks, and has them accept what their exports claim. It never removes one.
func (t *Tree) maintain(job *jobs.Job) error {
	return t.repeat(job, func(tx *kv.Tx, id logicalcluster.ID) (*leftover, error) {
		left := &leftover{waitFor: []kv.Range{t.clusters.Key(id)}}
		types, err := t.maintained(&tx.Reader, id)
		if err != nil || len(types) == 0 {
			return left, err
		}
		for _, found := range types {
			left.waitFor = append(left.waitFor, t.types.Key(found.home.ID, "", found.Name))
		}
		if err := t.bindDefaults(tx, id, types, left, true); err != nil || left.more {
			return left, err
		}
		return left, t.clusters.Edit(tx, id, func(lc *core.LogicalCluster) error {
			if left.done() {
				lc.Status.Conditions.MarkTrue(bindingsReconciled)
			} else {
				lc.Status.Conditions.MarkFalse(bindingsReconciled, "WaitingOnAPIBindings",
					conditions.SeverityInfo, strings.Join(left.obstacles, "; "))
			}
			return nil
		})
	})
}
