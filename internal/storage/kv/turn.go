package kv

import (
	"context"
	"sync"
	"time"
)

// turnPatience is how long one transaction can keep the others waiting. It may be waiting itself, for a webhook that calls back.
const turnPatience = 250 * time.Millisecond

// turns lines up the transactions that have collided on a key. If each started over at
// once, n of them would cost etcd n*n proposals. Only guards decide what commits.
type turns struct {
	mu sync.Mutex
	// last has, for each contended key, what is closed when the last turn in its line is over.
	last map[Key]chan struct{}
}

// turn is the zero value for none.
type turn struct {
	key   Key
	over  func()
	timer *time.Timer
}

// await returns when the earlier turns are over, or ctx has ended.
func (t *turns) await(ctx context.Context, key Key) turn {
	own := make(chan struct{})
	t.mu.Lock()
	if t.last == nil {
		t.last = map[Key]chan struct{}{}
	}
	ahead := t.last[key]
	t.last[key] = own
	t.mu.Unlock()

	if ahead != nil {
		select {
		case <-ahead:
		case <-ctx.Done():
		}
	}
	over := sync.OnceFunc(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		close(own)
		if t.last[key] == own {
			delete(t.last, key)
		}
	})
	return turn{key, over, time.AfterFunc(turnPatience, over)}
}

func (t *turn) end() {
	if t.over != nil {
		t.timer.Stop()
		t.over()
	}
	*t = turn{}
}
