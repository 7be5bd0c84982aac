package tenancy

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Two shards check all that links them only if one has gone back to earlier data, however that was restored.
// To tell, a shard greets another with a new token and the one before: at its start, and after it has made
// or deleted a workspace that links the two. If the other has last heard neither, one of them has gone back.

// greetEvery is the least time between two greetings to a shard.
const greetEvery = time.Second

// greeting is also stored, by its sender. There Next is empty once it has been answered.
type greeting struct {
	Last string `json:"last,omitempty"`
	Next string `json:"next,omitempty"`
}

// reply is also stored, so that a greeting which is repeated gets the same.
type reply struct {
	To string `json:"to,omitempty"`
	// InStep says that neither has gone back.
	InStep bool `json:"inStep,omitempty"`
}

var greetMethod = rpc.Method[greeting, reply]{Name: "started"}

func sentKey(shard string) kv.Key  { return kv.Unportable.Key("sent", shard) }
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

func (t *Tree) installGreeting() {
	var greeted sync.Map // of when, by shard
	t.greeting = t.env.Jobs.Register("greet", func(job *jobs.Job) error {
		last, _ := greeted.Load(job.Args[0])
		if at, known := last.(time.Time); known && time.Since(at) < greetEvery {
			job.RetryAfter(greetEvery - time.Since(at))
			return nil
		}
		greeted.Store(job.Args[0], time.Now())
		return job.RetryIfShardDown(t.greet(job, job.Args[0]))
	})
	greetMethod.Serve(t.env.Peers, t.answerGreeting)
}

// AnnounceStart is called at the start. The greetings are sent in the background.
func (t *Tree) AnnounceStart(ctx context.Context) error {
	var steps []step
	for _, shard := range t.env.Peers.MemberList().Present() {
		if shard != t.env.Peers.Self.Name {
			steps = append(steps, func(tx *kv.Tx) error {
				t.greeting.Add(tx, shard)
				return nil
			})
		}
	}
	return t.run(ctx, steps...)
}

func (t *Tree) greet(job *jobs.Job, shard string) error {
	var sent greeting
	fresh := rand.Text()
	err := job.Update(func(tx *kv.Tx) (err error) {
		sent, err = editJSON(tx, sentKey(shard), func(g *greeting) { g.Next = cmp.Or(g.Next, fresh) })
		return err
	})
	if err != nil {
		return err
	}
	answer, err := greetMethod.Call(job.Context(), t.env.Peers, shard, sent)
	if errors.Is(err, rpc.ErrRemoved) {
		return nil
	} else if err != nil {
		return err
	}
	return job.Update(func(tx *kv.Tx) error {
		if !answer.InStep {
			t.meet(tx, shard)
		}
		if _, err := editJSON(tx, sentKey(shard), func(g *greeting) { *g = greeting{Last: sent.Next} }); err != nil {
			return err
		}
		if sent.Next != fresh { // it may be older than this run's cause
			job.RetryAfter(0)
			return nil
		}
		return job.Finish(tx)
	})
}

func (t *Tree) answerGreeting(ctx context.Context, from joinfile.ID, g greeting) (answer reply, _ error) {
	err := t.run(ctx, func(tx *kv.Tx) (err error) {
		answer, err = editJSON(tx, heardKey(from.Name), func(heard *reply) {
			if g.Next == "" || heard.To != g.Next {
				*heard = reply{To: g.Next, InStep: g.Last != "" && heard.To == g.Last}
			}
		})
		if !answer.InStep {
			t.meet(tx, from.Name)
		}
		return err
	})
	return answer, err
}

// OnMeeting calls do whenever this shard or another may have gone back to earlier data. It is for installation only.
func (t *Tree) OnMeeting(do func(tx *kv.Tx, shard string)) { t.onMeeting = append(t.onMeeting, do) }

func (t *Tree) meet(tx *kv.Tx, shard string) {
	t.verifying.Add(tx, shard)
	for _, do := range t.onMeeting {
		do(tx, shard)
	}
}
