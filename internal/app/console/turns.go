package console

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// pagesAtOnce bounds the pages that are being made for one payer. The API queues their requests, but does not see the memory
// that a page holds between two of them.
const pagesAtOnce = 8

// turns has an entry for each payer who is waiting for a page. The zero value is ready.
type turns struct {
	mu      sync.Mutex
	byPayer map[string]*turn
}

type turn struct {
	*semaphore.Weighted
	wanted int
}

func (t *turns) take(ctx context.Context, payer string) (release func(), _ error) {
	t.mu.Lock()
	if t.byPayer == nil {
		t.byPayer = map[string]*turn{}
	}
	own := t.byPayer[payer]
	if own == nil {
		own = &turn{Weighted: semaphore.NewWeighted(pagesAtOnce)}
		t.byPayer[payer] = own
	}
	own.wanted++
	t.mu.Unlock()
	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if own.wanted--; own.wanted == 0 {
			delete(t.byPayer, payer)
		}
	}
	if err := own.Acquire(ctx, 1); err != nil {
		leave()
		return nil, err
	}
	return sync.OnceFunc(func() { own.Release(1); leave() }), nil
}
