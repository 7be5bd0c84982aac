package remote

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"
)

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// failFast repeats a dial's timeout for a while without trying again. Otherwise the objects of
// an installation that swallows packets would keep every worker from those of all the others.
func failFast(dial dialFunc, pause time.Duration) dialFunc {
	type timeout struct {
		err error
		at  time.Time
	}
	var last atomic.Pointer[timeout]
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if recent := last.Load(); recent != nil && time.Since(recent.at) < pause {
			return nil, recent.err
		}
		connection, err := dial(ctx, network, address)
		if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() && ctx.Err() == nil {
			last.Store(&timeout{err, time.Now()})
		}
		return connection, err
	}
}
