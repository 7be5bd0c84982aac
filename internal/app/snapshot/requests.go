package snapshot

import (
	"cmp"
	"context"
	"errors"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/coppice-dev/coppice/internal/app/cli/client"
)

// task is a step that may need others to come first. It returns those that it has made possible.
type task func(context.Context) ([]task, error)

// pending marks the failure of a task that time alone may mend, and final one that nothing will.
type (
	pending struct{ error }
	final   struct{ error }
)

func (p pending) Unwrap() error { return p.error }
func (f final) Unwrap() error   { return f.error }

func isPending(err error) bool {
	_, marked := errors.AsType[pending](err)
	return marked || apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err)
}

// runTasks tries those that fail again, for as long as others succeed. Bindings, types and children can need each other in any order.
func runTasks(ctx context.Context, tasks ...task) error {
	for advanced := time.Now(); len(tasks) > 0; {
		var (
			failed      []task
			cause       error
			mayBeMended bool
		)
		began := advanced
		for ; len(tasks) > 0; tasks = tasks[1:] {
			next, err := tasks[0](ctx)
			if _, hopeless := errors.AsType[final](err); hopeless || ctx.Err() != nil {
				return cmp.Or(err, context.Cause(ctx))
			} else if err == nil {
				advanced, tasks = time.Now(), append(tasks, next...)
				continue
			}
			if failed = append(failed, tasks[0]); cause == nil || (isPending(cause) && !isPending(err)) {
				cause = err
			}
			mayBeMended = mayBeMended || isPending(err)
		}
		if tasks = failed; advanced != began {
			continue
		}
		if !mayBeMended || time.Since(advanced) > patience {
			return cause
		}
		select {
		case <-time.After(min(10*time.Millisecond+time.Since(advanced)/2, time.Second)):
		case <-ctx.Done():
		}
	}
	return nil
}

func send[Answer, Body any](ctx context.Context, request *rest.Request, body Body) (*Answer, error) {
	text, err := jsonv2.Marshal(body)
	if err != nil {
		return nil, err
	}
	return client.Receive[Answer](ctx, request.SetHeader("Content-Type", "application/json").Body(text))
}
