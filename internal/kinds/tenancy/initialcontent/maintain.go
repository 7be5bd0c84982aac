package initialcontent

import (
	"errors"
	"slices"
	"strings"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// RequestMaintenance has a job look at a workspace's default bindings, if any of its types maintains them.
func (p *Populator) RequestMaintenance(tx *kv.Tx, id logicalcluster.ID) error {
	types, err := p.maintained(&tx.Reader, id)
	if len(types) > 0 {
		p.maintaining.Add(tx, string(id))
	}
	return err
}

// ObserveBinding observes APIBindings. An export's new claims reach each as a change of its status.
func (p *Populator) ObserveBinding(tx *kv.Tx, change object.Change) error {
	if change.Old == nil {
		return nil
	}
	return p.RequestMaintenance(tx, change.Cluster)
}

// ObserveArrival has a workspace that has come to this shard catch up with the default bindings of its types.
func (p *Populator) ObserveArrival(tx *kv.Tx, change object.Change) error {
	return p.RequestMaintenance(tx, change.Cluster)
}

// ObserveType carries a change of the bindings that a type maintains to this shard's workspaces.
func (p *Populator) ObserveType(tx *kv.Tx, change object.Change) error {
	old, errOld := p.deps.Types.Store.Open(change.Old)
	next, errNext := p.deps.Types.Store.Open(change.New)
	did, does := workspacetype.MaintainsBindings(old), workspacetype.MaintainsBindings(next)
	if does && (!did || !slices.Equal(old.Spec.DefaultAPIBindings, next.Spec.DefaultAPIBindings)) {
		p.spreading.Add(tx, string(change.Cluster), change.Name)
	}
	return errors.Join(errOld, errNext)
}

// spreadType has each workspace of a type look at its default bindings again.
func (p *Populator) spreadType(job *jobs.Job) error {
	changed := workspacetype.ID{Cluster: logicalcluster.ID(job.Args[0]), Name: job.Args[1]}
	keys := p.deps.Types.Candidates(changed)
	return job.Walk(keys, func(entry *kv.Entry) error {
		id := logicalcluster.ID(keys.Split(entry.Key)[0])
		if ids, err := p.deps.Types.PinnedBy(job.Reader, id); err != nil || !slices.Contains(ids, changed) {
			return err
		}
		return job.Update(func(tx *kv.Tx) error { return p.RequestMaintenance(tx, id) })
	})
}

// maintain adds the default bindings that a workspace lacks, and has them accept what their exports claim. It never removes one.
func (p *Populator) maintain(job *jobs.Job) error {
	return p.repeat(job, func(tx *kv.Tx, id logicalcluster.ID) (*pendingWork, error) {
		left := &pendingWork{waitFor: []kv.Range{p.deps.Clusters.Key(id)}}
		types, err := p.maintained(&tx.Reader, id)
		if err != nil || len(types) == 0 {
			return left, err
		}
		for _, found := range types {
			left.waitFor = append(left.waitFor, p.deps.Types.Key(found.ID()))
		}
		if err := p.bindDefaults(tx, id, types, left, true); err != nil || left.more {
			return left, err
		}
		return left, p.deps.Clusters.Edit(tx, id, func(lc *core.LogicalCluster) error {
			if left.done() {
				lc.Status.Conditions.MarkTrue(workspace.BindingsReconciled)
			} else {
				lc.Status.Conditions.MarkFalse(workspace.BindingsReconciled, "WaitingOnAPIBindings",
					conditions.SeverityInfo, strings.Join(left.reasons, "; "))
			}
			return nil
		})
	})
}

// maintained returns those of a live workspace's types that look after their default bindings.
func (p *Populator) maintained(r *kv.Reader, id logicalcluster.ID) (types workspacetype.Lineage, err error) {
	info, err := p.deps.Clusters.Get(r, id)
	if err != nil || info == nil || info.Phase == core.PhaseTerminating || info.Phase == core.PhaseDeleting {
		return nil, err
	}
	ids, err := p.deps.Types.PinnedBy(r, id)
	for _, pinned := range ids {
		found, err := p.deps.Types.Get(r.WithoutPreconditions(), pinned)
		if err != nil {
			return nil, err
		}
		// The root's own bindings have other names than default bindings get.
		if found != nil && workspacetype.MaintainsBindings(found.WorkspaceType) && id != logicalcluster.Root {
			types = append(types, found)
		}
	}
	return types, err
}

// ProtectMaintainedBinding refuses the answers to claims that maintain would undo.
func (p *Populator) ProtectMaintainedBinding(r *admissionchain.Request[apis.APIBinding]) error {
	if r.New == nil || (r.Old != nil && sameAnswers(r.Old, r.New)) {
		return nil
	}
	types, err := p.maintained(r.Reader, r.Cluster)
	if err != nil {
		return err
	}
	for _, found := range types {
		for _, entry := range found.Spec.DefaultAPIBindings {
			reference := found.ExportOf(entry)
			if r.Cluster.DefaultBindingName(logicalcluster.Path(reference.Path), reference.Name) != r.New.Name {
				continue
			}
			if undone, err := p.wouldReset(r, reference); err != nil {
				return err
			} else if undone {
				return r.Forbid("the WorkspaceType %s maintains this binding, and accepts all that its export claims: "+
					"ask the type's author to change its defaultAPIBindingLifecycle", found)
			}
		}
	}
	return nil
}

func (p *Populator) wouldReset(r *admissionchain.Request[apis.APIBinding], reference apis.ExportReference) (bool, error) {
	provider, err := p.deps.Clusters.Find(r.Reader, r.Cluster, reference.Path)
	if provider == nil {
		return false, err
	}
	export, err := p.deps.APIs.Export(r.Reader, provider.ID, reference.Name)
	if export == nil {
		return false, err
	}
	return (r.Old == nil || apiexport.Binds(r.Old, provider.ID, export)) && !acceptsAll(r.New, export), nil
}
