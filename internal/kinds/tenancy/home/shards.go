package home

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// A home's id follows from its user's name, and names no shard. One that is not on the root shard has a relocation from the start.

type request struct {
	User   *core.UserInfo `json:"user"`
	Create bool           `json:"create,omitempty"`
	// Where is the root shard's word that the home is the callee's.
	Where placement.Relocation `json:"where"`
}

type response struct {
	Cluster *core.LogicalCluster `json:"cluster,omitempty"`
	Refusal *metav1.Status       `json:"refusal,omitempty"`
}

var homeMethod = rpc.Method[request, response]{Name: "home"}

// Serve has this shard answer the root shard.
func (h *Homes) Serve() {
	homeMethod.Serve(h.Peers, func(ctx context.Context, from joinfile.ID, r request) (response, error) {
		if from != joinfile.Root || r.User == nil {
			return response{}, rpc.Refusal("only the root shard asks for homes")
		}
		id := logicalcluster.HomeID(r.User.Username)
		if r.Create {
			if err := h.Placement.Record(ctx, placement.Relocated{ID: id, Relocation: r.Where}); err != nil {
				return response{}, err
			}
		} else if h.Placement.Relocation(id).Generation == 0 {
			return response{}, nil // it has been placed here, but not made
		}
		lc, err := h.findHere(ctx, workspace.AsUser(r.User), r.Create)
		if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsForbidden(err) {
			return response{Refusal: &refusal.ErrStatus}, nil
		}
		return response{Cluster: lc}, err
	})
}

// ask returns a home's LogicalCluster from its shard. It returns nil if there is none, or if that shard has been removed.
func (h *Homes) ask(ctx context.Context, who user.Info, create bool) (lc *core.LogicalCluster, _ error) {
	id := logicalcluster.HomeID(who.GetName())
	err := h.Placement.Ask(ctx, id, func(shard string) (err error) {
		if shard == h.Peers.Self.Name {
			lc, err = h.findHere(ctx, who, create)
			return err
		}
		answer, err := homeMethod.Call(ctx, h.Peers, shard, request{workspace.UserInfo(who), create, h.Placement.Relocation(id).Public()})
		if lc = answer.Cluster; answer.Refusal != nil {
			return &apierrors.StatusError{ErrStatus: *answer.Refusal}
		}
		return err
	})
	if errors.Is(err, rpc.ErrRemoved) && !create {
		return nil, nil
	}
	return lc, err
}

func (h *Homes) findHere(ctx context.Context, who user.Info, create bool) (*core.LogicalCluster, error) {
	id, db := logicalcluster.HomeID(who.GetName()), h.Clusters.Store.Objects().DB
	if create {
		if _, err := db.Update(ctx, func(tx *kv.Tx) error { return h.create(tx, id, who) }); err != nil {
			return nil, err
		}
	}
	return workspace.Cluster(db.Read(ctx), h.Clusters, id)
}

// place chooses the shard of a home that does not exist. An earlier choice stands while that shard will do,
// since another request may be making the home there.
func (h *Homes) place(ctx context.Context, id logicalcluster.ID) error {
	r, before := h.Clusters.Store.Objects().DB.Read(ctx), h.Placement.Relocation(id)
	if h.Peers.Alone() && before.Generation == 0 {
		return nil
	}
	chosen, _, err := h.Shards.Pick(r, scheduling.Wish{Unfit: func(shard *core.Shard) string {
		if shard.Name != before.Shard {
			return "it has been placed on another"
		}
		return ""
	}})
	if err != nil || chosen != nil {
		return err
	}
	chosen, blocked, err := h.Shards.Pick(r, scheduling.Wish{})
	if err != nil || chosen == nil {
		return cmp.Or[error](err, apierrors.NewForbidden(workspaces, homeName, fmt.Errorf("no shard can take a home: %s", blocked)))
	}
	_, err = kv.Update(r.WithoutRemote(), func(tx *kv.Tx) error {
		if made, err := tx.Get(h.Clusters.Key(id)); err != nil || made != nil {
			return err
		}
		return placement.Edit(tx, id, func(where *placement.Relocation) error {
			if where.Generation == before.Generation && chosen.Name != cmp.Or(where.Shard, h.Peers.Self.Name) {
				*where = placement.Relocation{Shard: chosen.Name, Generation: where.Generation + 1}
			}
			return nil
		})
	})
	return err
}
