package move

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	migrationv1alpha1 "github.com/coppice-dev/coppice/apis/migration/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/kinds/kube/serviceaccount"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/transfer"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Deps are what the package is given.
type Deps struct {
	Objects   *object.Store
	Jobs      *jobs.Queue
	Peers     *rpc.Peers
	Placement *placement.Registry
	Copies    *replication.Replicator
	Clusters  *directory.Directory
	Shards    *scheduling.Shards
	Exports   *apiexport.Source
	Accounts  *serviceaccount.Accounts
	Transfers *transfer.Transfers
}

// Mover is this shard's side of all moves.
type Mover struct {
	deps Deps

	leaving, arriving, migrating jobs.Kind
	// copying has room for the copies that run at once, which leaves workers for other jobs.
	copying chan struct{}
	// copied has the progress of those, as an *atomic.Int64 by logicalcluster.ID.
	copied sync.Map
}

// New registers the jobs, and answers other shards.
func New(deps Deps) *Mover {
	m := &Mover{deps: deps, copying: make(chan struct{}, 4)}
	m.leaving = deps.Jobs.Register("move-out", m.leave).ForTransfer()
	m.arriving = deps.Jobs.Register("move-in", m.awaitArrival).ForTransfer()
	m.migrating = deps.Jobs.Register("move", m.migrate)
	deps.Placement.OnDisplaced = m.onDisplaced
	locateMethod.Serve(deps.Peers, m.answerLocate)
	orderMethod.Serve(deps.Peers, m.answerOrder)
	wantedMethod.Serve(deps.Peers, m.answerWanted)
	residentsMethod.Serve(deps.Peers, m.answerResidents)
	beginMethod.Serve(deps.Peers, m.answerBegin)
	writeMethod.Serve(deps.Peers, m.answerWrite)
	digestMethod.Serve(deps.Peers, m.answerDigest)
	adoptMethod.Serve(deps.Peers, m.answerAdopt)
	return m
}

// refusal ends a move for good. After any other error it is tried again.
type refusal string

func (r refusal) Error() string { return string(r) }

func refusef(format string, args ...any) error { return refusal(fmt.Sprintf(format, args...)) }

// Records has a key for each workspace that is leaving this shard.
var Records = kv.Meta.In("moves")

// record is stored and sent as JSON: fields may be added, but never changed.
type record struct {
	// Ticket is the UID of the migration. It is empty if the move has only been heard of, after a restore.
	Ticket  types.UID               `json:"ticket,omitempty"`
	To      string                  `json:"to"`
	Phase   migrationv1alpha1.Phase `json:"phase"`
	Began   time.Time               `json:"began"`
	Copied  int64                   `json:"copied,omitempty"`
	Aborted bool                    `json:"aborted,omitempty"`
	// Trouble is why the move has failed, or why its last attempt has.
	Trouble string `json:"trouble,omitempty"`
	// Handover is set at the commit point.
	Handover handover `json:"handover,omitzero"`
}

// readRecord returns nil if there is none.
func readRecord(r *kv.Reader, id logicalcluster.ID) (*record, error) {
	entry, err := r.Get(Records.Key(string(id)))
	if entry == nil {
		return nil, err
	}
	found := &record{}
	if err := json.Unmarshal(entry.Value, found); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", entry.Key, err)
	}
	return found, nil
}

func (r *record) put(tx *kv.Tx, id logicalcluster.ID) error {
	encoded, err := json.Marshal(r)
	tx.Put(Records.Key(string(id)), encoded)
	return err
}

func (r *record) isOpen() bool { return r != nil && r.Phase != migrationv1alpha1.PhaseFailed }

// local returns a reader that takes this store's keys for what they are.
func (m *Mover) local(ctx context.Context) *kv.Reader {
	return m.deps.Objects.DB.Read(ctx).WithoutRemote()
}

// callOrAnswer asks a shard that may be this one.
func callOrAnswer[Request, Response any](
	ctx context.Context, peers *rpc.Peers, shard string, method rpc.Method[Request, Response], request Request,
	answer func(context.Context, joinfile.ID, Request) (Response, error),
) (Response, error) {
	if shard == peers.Self.Name {
		return answer(ctx, peers.Self, request)
	}
	return method.Call(ctx, peers, shard, request)
}
