package home

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiserver"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/base/userinfo"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/lifecycle"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspacetype"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const homeName = "~"

var workspaces = tenancy.SchemeGroupVersion.WithResource("workspaces").GroupResource()

// Homes finds and makes home workspaces. Users ask the root shard, which chooses the shard of a new one.
type Homes struct {
	Peers     *rpc.Peers
	Placement *placement.Registry
	Shards    *scheduling.Shards
	Clusters  *directory.Directory
	Types     *workspacetype.Types
	Creator   *lifecycle.Creator
	// Granted reports whether the roles of a workspace allow something, whether or not the user may enter it.
	Granted func(ctx context.Context, in logicalcluster.ID, what authorizer.AttributesRecord) (bool, error)
}

// Get returns the user's home as a Workspace, though none is stored. It creates the home if the user may have one.
func (h *Homes) Get(ctx context.Context, who user.Info) (*tenancy.Workspace, error) {
	create := authorizer.AttributesRecord{
		User: who, Verb: "create", ResourceRequest: true, Name: homeName,
		APIGroup: tenancy.SchemeGroupVersion.Group, APIVersion: tenancy.SchemeGroupVersion.Version, Resource: workspaces.Resource,
	}
	refusal := apiserver.Refuse(create, "workspace access not permitted")
	// The names of service accounts and of scoped users mean something only in their own workspace.
	if strings.HasPrefix(who.GetName(), serviceaccount.ServiceAccountUsernamePrefix) || len(who.GetExtra()[userinfo.ScopesExtra]) > 0 {
		return nil, refusal
	}
	id := logicalcluster.HomeID(who.GetName())
	lc, err := h.ask(ctx, who, false)
	if err != nil {
		return nil, err
	}
	if lc == nil {
		if allowed, err := h.Granted(ctx, logicalcluster.Root, create); err != nil {
			return nil, err
		} else if !allowed {
			return nil, refusal
		}
		if err := h.place(ctx, id); err != nil {
			return nil, err
		}
		if lc, err = h.ask(ctx, who, true); err != nil {
			return nil, err
		}
	}
	switch {
	case lc == nil || lc.Status.Phase == core.PhaseInitializing:
		return nil, apierrors.NewTooManyRequests("the home workspace is still being initialized", 1)
	case lc.Spec.CreatedBy == nil || lc.Spec.CreatedBy.Username != who.GetName():
		return nil, refusal
	}
	return &tenancy.Workspace{
		TypeMeta: metav1.TypeMeta{APIVersion: tenancy.SchemeGroupVersion.String(), Kind: "Workspace"},
		ObjectMeta: metav1.ObjectMeta{
			Name: lc.Name, CreationTimestamp: lc.CreationTimestamp, Annotations: map[string]string{
				core.ClusterAnnotation: string(logicalcluster.Root),
			},
		},
		Spec:   tenancy.WorkspaceSpec{Cluster: string(id), URL: lc.Status.URL},
		Status: tenancy.WorkspaceStatus{Phase: lc.Status.Phase, Conditions: lc.Status.Conditions},
	}, nil
}

func (h *Homes) create(tx *kv.Tx, id logicalcluster.ID, who user.Info) error {
	if existing, err := tx.Get(h.Clusters.Key(id)); err != nil || existing != nil {
		return err
	}
	root, err := h.Clusters.Get(tx.WithoutPreconditions(), logicalcluster.Root)
	if err != nil {
		return err
	}
	types, err := h.Types.Resolve(tx.WithoutPreconditions(), root, workspacetype.InRoot(workspacetype.Home), workspacetype.Anyone)
	if cause, ok := errors.AsType[workspacetype.UnusableError](err); ok {
		return apierrors.NewForbidden(workspaces, homeName,
			fmt.Errorf("home workspaces cannot be made: %w", cause))
	} else if err != nil {
		return err
	}
	tx.Grows()
	return h.Creator.CreateWithoutParent(tx, id, logicalcluster.HomePath(who.GetName()), types, who)
}
