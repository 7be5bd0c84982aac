package initialcontent

import (
	"errors"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"

	corev1 "k8s.io/api/core/v1"

	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/manifests"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Deps are what the package is given.
type Deps struct {
	Jobs       *jobs.Queue
	Peers      *rpc.Peers
	Clusters   *directory.Directory
	Namespaces *object.TypedStore[corev1.Namespace]
	Types      *workspacetype.Types
	APIs       *apiexport.Source
	Manifests  *manifests.Manifests
	// GrantAdmin makes a user the admin of a new workspace.
	GrantAdmin func(tx *kv.Tx, id logicalcluster.ID, creator user.Info) error
}

// Populator gives workspaces their content.
type Populator struct {
	deps Deps

	populating, maintaining, spreading jobs.Kind
}

// New registers the jobs.
func New(deps Deps) *Populator {
	p := &Populator{deps: deps}
	p.populating = deps.Jobs.Register("furnish", func(job *jobs.Job) error { return p.repeat(job, p.populate) })
	p.maintaining = deps.Jobs.Register("maintain", p.maintain)
	p.spreading = deps.Jobs.Register("type", p.spreadType)
	return p
}

// Create writes a new LogicalCluster with its admin and as much of its content as
// one transaction may hold. A job, run before the request returns, adds the rest.
func (p *Populator) Create(tx *kv.Tx, id logicalcluster.ID, lc *core.LogicalCluster) error {
	if err := p.deps.Manifests.Expect(tx, id, lc); err != nil {
		return err
	}
	if err := p.deps.Clusters.Store.Put(tx, id, lc); err != nil {
		return err
	}
	if owner := lc.Spec.CreatedBy; owner != nil {
		if err := p.deps.GrantAdmin(tx, id, workspace.AsUser(owner)); err != nil {
			return err
		}
	}
	left, err := p.populate(tx, id)
	if err == nil && !left.done() {
		p.populating.AddAndRun(tx, string(id))
	}
	return err
}

// Forget drops the jobs of a workspace that tx deletes.
func (p *Populator) Forget(tx *kv.Tx, id logicalcluster.ID) {
	tx.Delete(p.populating.Key(string(id)))
	tx.Delete(p.maintaining.Key(string(id)))
}

// populate adds what it can of a new workspace's content, and removes the initializers that it has satisfied.
func (p *Populator) populate(tx *kv.Tx, id logicalcluster.ID) (*pendingWork, error) {
	tx.Pack(string(id))
	left := &pendingWork{}
	lc, err := workspace.Cluster(&tx.Reader, p.deps.Clusters, id)
	if err != nil || lc == nil || object.Terminating(lc) {
		return left, err
	}
	var finished []core.Hook
	binding := slices.Contains(lc.Status.Initializers, workspace.BindingsInitializer)
	reason := "WaitingOnAPIBindings"
	if binding {
		types, err := p.loadTypes(tx, workspacetype.Pinned(lc.Annotations), left)
		if err != nil {
			return nil, err
		}
		if !left.done() {
			reason = "WorkspaceTypesInvalid"
		}
		if err := p.bindDefaults(tx, id, types, left, false); err != nil {
			return nil, err
		}
		if left.done() {
			finished = append(finished, workspace.BindingsInitializer)
		}
	}
	if slices.Contains(lc.Status.Initializers, workspace.NamespacesInitializer) {
		if complete, err := p.addNamespaces(tx, id); err != nil {
			return nil, err
		} else if complete {
			finished = append(finished, workspace.NamespacesInitializer)
		} else {
			left.more = true
		}
	}
	if len(finished) == 0 && left.more {
		return left, nil
	}
	left.waitFor = append(left.waitFor, p.deps.Clusters.Key(id))
	return left, p.deps.Clusters.Edit(tx, id, func(lc *core.LogicalCluster) error {
		lc.Status.Initializers = slices.DeleteFunc(lc.Status.Initializers, func(h core.Hook) bool { return slices.Contains(finished, h) })
		if slices.Contains(finished, workspace.BindingsInitializer) {
			lc.Status.Conditions.MarkTrue(workspace.BindingsInitialized)
		} else if len(left.reasons) > 0 {
			lc.Status.Conditions.MarkFalse(workspace.BindingsInitialized, reason, conditions.SeverityInfo, strings.Join(left.reasons, "; "))
		}
		return nil
	})
}

// loadTypes returns the pinned types, or none if one is missing. A change to any of them wakes a waiting job.
func (p *Populator) loadTypes(tx *kv.Tx, ids []workspacetype.ID, left *pendingWork) (workspacetype.Lineage, error) {
	for _, id := range ids {
		left.waitFor = append(left.waitFor, p.deps.Types.Key(id))
	}
	types, err := p.deps.Types.LoadPinned(tx.WithoutPreconditions(), ids)
	if missing, ok := errors.AsType[workspacetype.UnusableError](err); ok {
		left.reasons = append(left.reasons, missing.Error())
		return nil, nil
	}
	return types, err
}
