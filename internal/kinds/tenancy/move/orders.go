package move

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	migrationv1alpha1 "github.com/coppice-dev/coppice/apis/migration/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/retention"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/transfer"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/workspace"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// location is where a workspace is, by the word of that shard.
type location struct {
	Generation int64  `json:"generation,omitempty"`
	Refusal    string `json:"refusal,omitempty"`
}

// order asks the source for a move, and for how far that has come. It can be repeated.
type order struct {
	ID     logicalcluster.ID `json:"id"`
	Ticket types.UID         `json:"ticket"`
	To     string            `json:"to"`
	// Generation is that of the workspace's location when the migration began, so that it moves the workspace at most once.
	Generation int64 `json:"generation,omitempty"`
	Abort      bool  `json:"abort,omitempty"`
}

var (
	locateMethod = rpc.Method[logicalcluster.ID, location]{Name: "move-locate"}
	orderMethod  = rpc.Method[order, record]{Name: "move"}
	// wantedMethod asks the source whether it is still sending a workspace to the caller.
	wantedMethod = rpc.Method[logicalcluster.ID, bool]{Name: "move-wanted"}
)

func (m *Mover) answerLocate(ctx context.Context, _ joinfile.ID, id logicalcluster.ID) (location, error) {
	found := location{Generation: m.deps.Placement.Relocation(id).Generation}
	_, err := m.movable(m.deps.Objects.DB.Read(ctx), id)
	if refused, ok := errors.AsType[refusal](err); ok {
		found.Refusal, err = refused.Error(), nil
	}
	return found, err
}

// movable returns the LogicalCluster of a workspace that can leave.
func (m *Mover) movable(r *kv.Reader, id logicalcluster.ID) (*core.LogicalCluster, error) {
	if !m.deps.Placement.Owns(id) {
		return nil, &kv.MovingError{Cluster: string(id)}
	}
	lc, err := workspace.Cluster(r, m.deps.Clusters, id)
	switch hidden, _ := r.DB().IsHidden(string(id)); {
	case err != nil:
		return nil, err
	case id == logicalcluster.Root:
		return nil, refusal("the root workspace stays on the root shard")
	case lc == nil:
		return nil, refusef("there is no workspace with the id %s", id)
	case object.Terminating(lc):
		return nil, refusal("the workspace is being deleted")
	case hidden || retention.Undeleting(lc):
		return nil, refusal("the workspace is being restored")
	}
	return lc, nil
}

const abortedTrouble = "the move has been aborted"

func (m *Mover) answerOrder(ctx context.Context, _ joinfile.ID, o order) (state record, _ error) {
	_, err := kv.Update(m.local(ctx), func(tx *kv.Tx) error {
		found, errRecord := readRecord(&tx.Reader, o.ID)
		entry, errEntry := tx.Get(placement.Key(o.ID))
		where, err := placement.Parse(entry)
		if err := errors.Join(errRecord, errEntry, err); err != nil {
			return err
		}
		state = record{Ticket: o.Ticket, To: o.To, Phase: migrationv1alpha1.PhaseFailed, Began: time.Now()}
		switch {
		case found != nil && found.Ticket == o.Ticket:
			if state = *found; !o.Abort || state.Aborted || state.Phase != migrationv1alpha1.PhaseMigrating {
				return nil
			}
			state.Aborted = true
		case where.Generation != o.Generation && where.Shard == o.To:
			state.Phase = migrationv1alpha1.PhaseCompleted
			return nil
		case where.Generation != o.Generation || found.isOpen():
			state.Trouble = "another migration has moved the workspace, or is moving it"
			return nil
		case o.Abort:
			state.Trouble = abortedTrouble
			return nil
		default:
			state.Phase = migrationv1alpha1.PhaseMigrating
		}
		m.leaving.Add(tx, string(o.ID))
		return state.put(tx, o.ID)
	})
	if running, ok := m.copied.Load(o.ID); ok && state.Phase == migrationv1alpha1.PhaseMigrating {
		state.Copied = running.(*atomic.Int64).Load()
	}
	return state, err
}

func (m *Mover) answerWanted(ctx context.Context, from joinfile.ID, id logicalcluster.ID) (bool, error) {
	found, err := readRecord(m.local(ctx), id)
	return found.isOpen() && found.To == from.Name, err
}

// onDisplaced takes a workspace out of service that a restore has brought back to a shard which it had left.
// It is erased only if its present shard does have it.
func (m *Mover) onDisplaced(tx *kv.Tx, id logicalcluster.ID) error {
	lc, errCluster := workspace.Cluster(&tx.Reader, m.deps.Clusters, id)
	seal, errSeal := transfer.SealOf(&tx.Reader, id)
	if err := errors.Join(errCluster, errSeal); err != nil || lc == nil || seal != nil {
		return err
	}
	leftBehind(id, lc).Put(tx)
	m.leaving.Add(tx, string(id))
	return (&record{Phase: migrationv1alpha1.PhaseDestinationFinalize, Began: time.Now()}).put(tx, id)
}

func leftBehind(id logicalcluster.ID, lc *core.LogicalCluster) transfer.Seal {
	return transfer.Seal{ID: id, Path: logicalcluster.Path(lc.Annotations[core.PathAnnotation]), Purpose: transfer.Left}
}
