package reports

import (
	"context"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
)

// answerTimeout leaves a request the time to tell of a shard that hangs.
const answerTimeout = 20 * time.Second

// part is how one shard works out its part of a report.
type part[Request, Response any] func(context.Context, Request) (Response, error)

func serve[Request, Response any](r *Reporter, method rpc.Method[Request, Response], own part[Request, Response]) {
	method.Serve(r.deps.Peers, func(ctx context.Context, _ joinfile.ID, request Request) (Response, error) { return own(ctx, request) })
}

// answer is a shard's part, or why it is missing.
type answer[Response any] struct {
	shard string
	part  Response
	err   error
}

func ask[Request, Response any](
	ctx context.Context, r *Reporter, shard string, method rpc.Method[Request, Response], own part[Request, Response], request Request,
) (got answer[Response]) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	got.shard = shard
	got.err = jobs.RecoverPanic(func() (err error) {
		if shard == r.deps.Peers.Self.Name {
			got.part, err = own(ctx, request)
		} else {
			got.part, err = method.Call(ctx, r.deps.Peers, shard, request)
		}
		return err
	})
	return got
}

// askAll asks all shards at once. The root's answer is the first.
func askAll[Request, Response any](
	ctx context.Context, r *Reporter, method rpc.Method[Request, Response], own part[Request, Response], request Request,
) []answer[Response] {
	shards := r.deps.Peers.MemberList().Present()
	answers := make([]answer[Response], len(shards))
	var calls sync.WaitGroup
	for i, shard := range shards[1:] {
		calls.Go(func() { answers[i+1] = ask(ctx, r, shard, method, own, request) })
	}
	answers[0] = ask(ctx, r, shards[0], method, own, request)
	calls.Wait()
	return answers
}

// forTenants names a shard that has failed. The cause may tell of others, so it goes to the log.
func (a answer[Response]) forTenants() report.Outage {
	klog.ErrorS(a.err, "A report lacks a shard's part", "shard", a.shard)
	return report.Outage{Shard: a.shard}
}
