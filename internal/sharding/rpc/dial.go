package rpc

import (
	"context"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"
)

// lookupPatience lets a resolver repeat a query that has been lost, which it does after five seconds.
const lookupPatience = 8 * time.Second

// dial counts the patience for a connection from when the host's name has been resolved.
func dial(ctx context.Context, resolver *net.Resolver, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := time.AfterFunc(lookupPatience, func() { cancel(os.ErrDeadlineExceeded) })
	defer timeout.Stop()
	dialer := net.Dialer{Resolver: resolver, Control: func(string, string, syscall.RawConn) error {
		timeout.Reset(patience)
		return nil
	}}
	connection, err := dialer.DialContext(ctx, network, address)
	if err != nil && ctx.Err() != nil {
		// To its callers a cancellation would mean that the user has left.
		return nil, fmt.Errorf("cannot connect to %s: %w", address, context.Cause(ctx))
	}
	return connection, err
}
