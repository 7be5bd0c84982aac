package retry

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// Until repeats a step at an interval until it succeeds or ctx ends. It logs only the first failure, with the complaint.
func Until(ctx context.Context, interval time.Duration, complaint string, step func(context.Context) error) {
	logged := false
	// The poll fails only when ctx ends, which the caller knows of.
	_ = wait.PollUntilContextCancel(ctx, interval, true, func(ctx context.Context) (bool, error) {
		err := step(ctx)
		if err != nil && !logged && ctx.Err() == nil {
			klog.ErrorS(err, complaint)
			logged = true
		}
		return err == nil, nil
	})
}

// Forever is Until that starts over at once after each success. It suits a step that waits for something.
func Forever(ctx context.Context, interval time.Duration, complaint string, step func(context.Context) error) {
	for ctx.Err() == nil {
		Until(ctx, interval, complaint, step)
	}
}

// For repeats a step at an interval until it is done or the time limit has passed, and returns the step's last error.
// The step runs at least once, and the limit does not interrupt it. If ctx ends first, For returns that error.
func For(ctx context.Context, interval, limit time.Duration, step func() (done bool, err error)) error {
	var last error
	deadline := time.Now().Add(limit)
	err := wait.PollUntilContextCancel(ctx, interval, true, func(context.Context) (done bool, _ error) {
		done, last = step()
		return done || !time.Now().Before(deadline), nil
	})
	return cmp.Or(err, last)
}
