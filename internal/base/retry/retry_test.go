package retry

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

var errNotYet = errors.New("not yet")

func TestForReturnsTheLastError(t *testing.T) {
	final := errors.New("final")
	for name, test := range map[string]struct {
		limit, cancelAfter time.Duration
		doneAt, wantCalls  int
		outcome, want      error
	}{
		"a success":        {limit: time.Minute, cancelAfter: time.Hour, doneAt: 3, wantCalls: 3},
		"a final failure":  {limit: time.Minute, cancelAfter: time.Hour, doneAt: 2, wantCalls: 2, outcome: final, want: final},
		"the limit":        {limit: 5 * time.Second, cancelAfter: time.Hour, wantCalls: 6, want: errNotYet},
		"no time at all":   {cancelAfter: time.Hour, wantCalls: 1, want: errNotYet},
		"an ended context": {limit: time.Minute, cancelAfter: 1500 * time.Millisecond, wantCalls: 2, want: context.DeadlineExceeded},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), test.cancelAfter)
			defer cancel()
			calls := 0
			err := For(ctx, time.Second, test.limit, func() (bool, error) {
				calls++
				if calls == test.doneAt {
					return true, test.outcome
				}
				return false, errNotYet
			})
			if !errors.Is(err, test.want) || calls != test.wantCalls {
				t.Errorf("%s: got %v after %d calls, want %v after %d", name, err, calls, test.want, test.wantCalls)
			}
		})
	}
}

func TestForeverPausesOnlyAfterAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		outcomes, start := []error{nil, errNotYet, errNotYet, nil, nil}, time.Now()
		var seconds []int
		Forever(ctx, time.Second, "A step of the test failed", func(context.Context) error {
			seconds = append(seconds, int(time.Since(start).Seconds()))
			if len(seconds) == len(outcomes) {
				cancel()
			}
			return outcomes[len(seconds)-1]
		})
		if want := []int{0, 0, 1, 2, 2}; !slices.Equal(seconds, want) {
			t.Errorf("the steps ran at the seconds %v, want %v", seconds, want)
		}
	})
}
