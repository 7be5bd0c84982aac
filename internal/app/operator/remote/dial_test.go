package remote

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyATimeoutPausesDialling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var outcome error
		dial := failFast(func(context.Context, string, string) (net.Conn, error) { return nil, outcome }, time.Minute)
		step := func(next, want error) {
			t.Helper()
			outcome = next
			if _, err := dial(t.Context(), "tcp", "unused"); !errors.Is(err, want) {
				t.Fatalf("got %v, want %v", err, want)
			}
		}
		step(syscall.ECONNREFUSED, syscall.ECONNREFUSED)
		step(os.ErrDeadlineExceeded, os.ErrDeadlineExceeded)
		step(nil, os.ErrDeadlineExceeded)
		time.Sleep(time.Minute)
		step(nil, nil)
	})
}
