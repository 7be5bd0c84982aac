package recheck

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// The clock of these tests is synctest's, so they take no time.

// hold opens a request until the test ends.
func hold(t *testing.T, c *Checker, key int, check Check) context.Context {
	ctx, release := c.Hold(t.Context(), Key{byte(key), byte(key >> 8)}, check)
	t.Cleanup(release)
	return ctx
}

func withChecker(t *testing.T, test func(*testing.T, *Checker)) {
	synctest.Test(t, func(t *testing.T) {
		// Last of all. The bubble fails if a goroutine is left after that.
		t.Cleanup(func() { time.Sleep(maxUnanswered + 2*interval) })
		test(t, &Checker{})
	})
}

func answer(err error) Check { return Check{Run: func(context.Context) error { return err }} }

const oneRound = interval + time.Second

func TestRequestsShareACheckThatRunsOnlyAfterAChange(t *testing.T) {
	withChecker(t, func(t *testing.T, c *Checker) {
		var version atomic.Int64
		check := Check{Version: version.Load, Run: func(context.Context) error { return map[int64]error{2: ErrRevoked}[version.Load()] }}
		for i := range 20000 {
			hold(t, c, i%10, check)
		}
		bystander := hold(t, c, 10, Check{Version: func() int64 { return 0 }, Run: answer(nil).Run})
		for step, want := range [][2]int64{{11, 0}, {21, 0}, {31, 20000}} {
			version.Store(int64(step))
			time.Sleep(5 * interval)
			if got := [2]int64{c.Runs(), c.Ended()}; got != want {
				t.Errorf("at version %d the runs and the ended requests are %v, want %v", step, got, want)
			}
		}
		if bystander.Err() != nil {
			t.Error("a request with another key has ended")
		}
	})
}

func TestAnOutageEndsRequestsOnlyIfItLasts(t *testing.T) {
	withChecker(t, func(t *testing.T, c *Checker) {
		var mended atomic.Bool
		outage := errors.New("no answer")
		brief := hold(t, c, 1, Check{Run: func(context.Context) error { return map[bool]error{false: outage}[mended.Load()] }})
		lasting := hold(t, c, 2, answer(outage))
		time.Sleep(maxUnanswered - interval)
		if brief.Err() != nil || lasting.Err() != nil {
			t.Error("an outage was taken for a revocation")
		}
		mended.Store(true)
		time.Sleep(2 * oneRound)
		if brief.Err() != nil || lasting.Err() == nil {
			t.Errorf("after a brief outage: %v; after a lasting one: %v", brief.Err(), lasting.Err())
		}
	})
}

func TestChecksThatHangHoldUpNoOther(t *testing.T) {
	withChecker(t, func(t *testing.T, c *Checker) {
		const hanging = 2000
		for i := range hanging {
			hold(t, c, i, Check{Run: func(ctx context.Context) error {
				<-ctx.Done()
				return ctx.Err()
			}})
		}
		revoked := hold(t, c, hanging, answer(ErrRevoked))
		time.Sleep(oneRound)
		if revoked.Err() == nil {
			t.Error("the revoked request goes on")
		}
		time.Sleep(5 * interval)
		if c.Runs() != hanging+1 {
			t.Errorf("%d runs: a check was begun again while it waited", c.Runs())
		}
	})
}
