package workspacetype

import (
	"k8s.io/apiserver/pkg/authentication/user"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Deps are what the hooks of the kind are given.
type Deps struct {
	Registry *kinds.Registry
	Types    *Types
	Shards   *scheduling.Shards
	// MayBind reports whether a user has the verb bind on an export.
	MayBind func(r *kv.Reader, who user.Info, here logicalcluster.ID, export apis.ExportReference) (logicalcluster.ID, bool, error)
	// ValidateManifests checks the manifests in a type that is created or updated.
	ValidateManifests func(*admissionchain.Request[tenancy.WorkspaceType]) error
}

type hooks struct{ deps Deps }

// Install sets the hooks of the kind.
func Install(deps Deps) {
	h, store := &hooks{deps}, deps.Types.Store
	kinds.SetStorageHooks(deps.Registry, store, object.Hooks[tenancy.WorkspaceType]{OnWrite: h.onWrite})
	kinds.SetAdmissionHooks(deps.Registry, store, admissionchain.Hooks[tenancy.WorkspaceType]{HasPath: true, Validate: h.admit})
}

// onWrite lists the URLs at which the type's initializer and terminator connect.
func (h *hooks) onWrite(tx *kv.Tx, id logicalcluster.ID, _, next *tenancy.WorkspaceType) error {
	shards, err := h.deps.Shards.Joined(&tx.Reader)
	if err != nil {
		return err
	}
	next.Status.VirtualWorkspaces = nil
	for _, shard := range shards {
		for _, kind := range workspace.WaitingPhases {
			next.Status.VirtualWorkspaces = append(next.Status.VirtualWorkspaces, tenancy.VirtualWorkspace{
				Type: kind.Name, URL: shard.Spec.VirtualWorkspaceURL + "/services/" + kind.Service() + "/" + ID{id, next.Name}.String(),
			})
		}
	}
	next.Status.Conditions.MarkTrue("VirtualWorkspaceURLsReady")
	next.Status.Conditions.MarkTrue("Ready")
	return nil
}
