package kv

import (
	"context"
	"sync"
	"time"
)

// maxLockTime is how long one transaction can keep the others waiting. It may be waiting itself, for a webhook that calls back.
const maxLockTime = 250 * time.Millisecond

// keyLocks queues the transactions that have collided on a key. If each started over at once, n of them
// would cost etcd n*n proposals. The locks only save work: preconditions alone decide what commits.
type keyLocks struct {
	mu sync.Mutex
	// last has, for each contended key, a channel that is closed when the last in its queue unlocks.
	last map[Key]chan struct{}
}

// keyLock is a lock that is held. Its zero value holds nothing.
type keyLock struct {
	key     Key
	release func()
	timer   *time.Timer
}

// lock returns when all who asked earlier have unlocked, or ctx has ended.
func (l *keyLocks) lock(ctx context.Context, key Key) keyLock {
	own := make(chan struct{})
	l.mu.Lock()
	if l.last == nil {
		l.last = map[Key]chan struct{}{}
	}
	ahead := l.last[key]
	l.last[key] = own
	l.mu.Unlock()

	if ahead != nil {
		select {
		case <-ahead:
		case <-ctx.Done():
		}
	}
	release := sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		close(own)
		if l.last[key] == own {
			delete(l.last, key)
		}
	})
	return keyLock{key, release, time.AfterFunc(maxLockTime, release)}
}

func (l *keyLock) unlock() {
	if l.release != nil {
		l.timer.Stop()
		l.release()
	}
	*l = keyLock{}
}
