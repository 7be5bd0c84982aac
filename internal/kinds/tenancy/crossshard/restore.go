package crossshard

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Two shards check all that links them only if one has gone back to earlier data, however that was restored.
// To tell, a shard announces itself to another with a new token and the one before: at its start, and after it has made
// or deleted a workspace that links the two. If the other has last heard neither, one of them has gone back.

// announceEvery is the least time between two announcements to a shard.
const announceEvery = time.Second

// announcement is also stored, by its sender. There Next is empty once it has been answered.
type announcement struct {
	Last string `json:"last,omitempty"`
	Next string `json:"next,omitempty"`
}

// reply is also stored, so that an announcement which is repeated gets the same.
type reply struct {
	To string `json:"to,omitempty"`
	// InStep says that neither has gone back.
	InStep bool `json:"inStep,omitempty"`
}

var announceMethod = rpc.Method[announcement, reply]{Name: "started"}

// answer takes the last reply to the same shard.
func answer(last reply, heard announcement) reply {
	if heard.Next != "" && last.To == heard.Next {
		return last
	}
	return reply{To: heard.Next, InStep: heard.Last != "" && last.To == heard.Last}
}

func sentKey(shard string) kv.Key { return kv.Unportable.Key("sent", shard) }

func heardKey(shard string) kv.Key { return kv.Unportable.Key("heard", shard) }

// editJSON returns the value as change has left it.
func editJSON[T comparable](tx *kv.Tx, key kv.Key, change func(*T)) (value T, _ error) {
	entry, err := tx.Get(key)
	if err != nil {
		return value, err
	}
	if entry != nil {
		if err := json.Unmarshal(entry.Value, &value); err != nil {
			return value, fmt.Errorf("%s is damaged: %w", key, err)
		}
	}
	before := value
	change(&value)
	if value == before {
		return value, nil
	}
	encoded, err := json.Marshal(value)
	tx.Put(key, encoded)
	return value, err
}

// AnnounceStart is called at the start. The announcements are sent in the background.
func (l *Links) AnnounceStart(ctx context.Context) error {
	for _, shard := range l.deps.Peers.MemberList().Present() {
		if shard == l.deps.Peers.Self.Name {
			continue
		}
		_, err := l.deps.DB.Update(ctx, func(tx *kv.Tx) error {
			l.announcing.Add(tx, shard)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *Links) announceInJob(job *jobs.Job) error {
	shard := job.Args[0]
	last, _ := l.announced.Load(shard)
	if at, known := last.(time.Time); known && time.Since(at) < announceEvery {
		job.RetryAfter(announceEvery - time.Since(at))
		return nil
	}
	l.announced.Store(shard, time.Now())
	return job.RetryIfShardDown(l.announce(job, shard))
}

func (l *Links) announce(job *jobs.Job, shard string) error {
	var sent announcement
	fresh := rand.Text()
	err := job.Update(func(tx *kv.Tx) (err error) {
		sent, err = editJSON(tx, sentKey(shard), func(a *announcement) { a.Next = cmp.Or(a.Next, fresh) })
		return err
	})
	if err != nil {
		return err
	}
	replied, err := announceMethod.Call(job.Context(), l.deps.Peers, shard, sent)
	if errors.Is(err, rpc.ErrRemoved) {
		return nil
	} else if err != nil {
		return err
	}
	return job.Update(func(tx *kv.Tx) error {
		if !replied.InStep {
			l.afterRestore(tx, shard)
		}
		if _, err := editJSON(tx, sentKey(shard), func(a *announcement) { *a = announcement{Last: sent.Next} }); err != nil {
			return err
		}
		if sent.Next != fresh { // it may be older than this run's cause
			job.RetryAfter(0)
			return nil
		}
		return job.Finish(tx)
	})
}

func (l *Links) handleAnnouncement(ctx context.Context, from joinfile.ID, heard announcement) (replied reply, _ error) {
	_, err := l.deps.DB.Update(ctx, func(tx *kv.Tx) (err error) {
		replied, err = editJSON(tx, heardKey(from.Name), func(last *reply) { *last = answer(*last, heard) })
		if !replied.InStep {
			l.afterRestore(tx, from.Name)
		}
		return err
	})
	return replied, err
}

func (l *Links) afterRestore(tx *kv.Tx, shard string) {
	l.verifying.Add(tx, shard)
	l.verifyingChildren.Add(tx, shard)
	l.deps.AfterRestore(tx, shard)
}

// ObserveShard forgets what a removed shard has announced. Links are given up while it is away, so its return counts as a restore.
func ObserveShard(tx *kv.Tx, change object.Change) error {
	if change.New == nil {
		tx.Delete(heardKey(change.Name))
	}
	return nil
}
