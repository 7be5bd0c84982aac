package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"expvar"
	"fmt"
	"sync"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/raft/v3/raftpb"
)

// starting lets one member start at a time, since etcd publishes the state of only the process's newest raft.
var starting sync.Mutex

// start returns when a lone member serves. A member that comes with an error must be closed too.
func start(ctx context.Context, config *embed.Config) (member *embed.Etcd, err error) {
	starting.Lock()
	defer starting.Unlock()
	defer func() {
		// That is how etcd reports some faults, such as a disk that is too small for its log.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	if member, err = embed.StartEtcd(config); err != nil {
		return nil, err
	}
	return member, elect(ctx, member.Server)
}

// elect hands a lone member the lead, which spares it the wait for an election. That must not happen during
// the replay: a candidate reads the entries that raft counts as unapplied, and panics if etcd has just discarded them.
func elect(ctx context.Context, server *etcdserver.EtcdServer) error {
	self := uint64(server.MemberID())
	again := time.NewTicker(5 * time.Millisecond)
	defer again.Stop()
	for {
		select {
		case <-server.ReadyNotify():
			return nil
		case <-server.StopNotify():
			return errors.New("it has stopped")
		case <-ctx.Done():
			return ctx.Err()
		case <-again.C:
			replayed, err := hasReplayed(server)
			if replayed {
				err = server.Process(ctx, &raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: &self, To: &self})
			}
			if err != nil {
				return err
			}
		}
	}
}

// hasReplayed asks raft itself, whose count can lag behind the server's.
func hasReplayed(server *etcdserver.EtcdServer) (bool, error) {
	var status struct {
		ID              string
		Applied, Commit uint64
	}
	if err := json.Unmarshal([]byte(expvar.Get("raft.status").String()), &status); err != nil {
		return false, fmt.Errorf("cannot read raft's status: %w", err)
	}
	return status.ID == server.MemberID().String() && status.Applied == status.Commit, nil
}
