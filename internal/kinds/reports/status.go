package reports

import (
	"bytes"
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/accounting"
	"github.com/coppice-dev/coppice/internal/base/report"
	"github.com/coppice-dev/coppice/internal/base/version"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/etcd"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

const (
	// shownFailures bounds the failing jobs that a shard describes.
	shownFailures = 20
	// shareWorkEvery is how far the other replicas lag behind what the leader knows of its work.
	shareWorkEvery = 5 * time.Second
)

// workKey holds the leader's report.Work for the other replicas, as JSON.
var workKey = kv.Unportable.Key("work")

type statusRequest struct {
	History bool `json:"history,omitempty"`
}

var statusMethod = rpc.Method[statusRequest, report.Shard]{Name: "report-status"}

func (r *Reporter) status(ctx context.Context, query url.Values) (*report.Status, error) {
	registered, err := r.deps.Shards.All(r.deps.DB.Read(ctx))
	if err != nil {
		return nil, err
	}
	status := &report.Status{}
	for _, got := range askAll(ctx, r, statusMethod, r.ownStatus, statusRequest{History: query.Get("history") == "true"}) {
		shard := got.part
		if got.err != nil {
			shard = report.Shard{Unreachable: got.err.Error()}
		}
		shard.Name = got.shard
		if i := slices.IndexFunc(registered, func(s *core.Shard) bool { return s.Name == got.shard }); i >= 0 {
			shard.URL = registered[i].Spec.BaseURL
			if match := registered[i].Status.Conditions.Get(core.ShardSettingsMatch); match != nil &&
				match.Status == metav1.ConditionFalse {
				shard.Warnings = append(shard.Warnings, match.Message)
			}
		}
		status.Shards = append(status.Shards, shard)
	}
	if status.Proxies, err = r.knownProxies(ctx, status.Shards[0].Replicas); err != nil {
		return nil, err
	}
	status.Problems = problemsOf(status, time.Now())
	return status, nil
}

func (r *Reporter) ownStatus(ctx context.Context, request statusRequest) (report.Shard, error) {
	stats, reader := r.deps.DB.Stats(), r.deps.DB.Read(ctx)
	own := report.Shard{
		Version: version.Info.GitVersion, Started: r.started, Certificates: r.deps.Expiries(), DamagedReads: stats.DamagedReads,
		Room: report.Room{UsedBytes: stats.UsedBytes, QuotaBytes: stats.QuotaBytes}, Replicas: 1,
	}
	if request.History {
		own.History = r.deps.Traffic.History()
	}
	if r.deps.EtcdDirectory != "" {
		spare, err := etcd.SpareBytes(r.deps.EtcdDirectory)
		own.Room.DiskSpareBytes, own.Work = &spare, r.work()
		return own, err
	}
	replicas, err := reader.Count(kv.Replicas, kv.PageOptions{})
	own.Replicas = max(replicas, 1)
	if err != nil || r.leading.Load() {
		own.Work = r.work()
		return own, err
	}
	shared, err := reader.Get(workKey)
	if shared != nil {
		err = json.Unmarshal(shared.Value, &own.Work)
	}
	return own, err
}

func (r *Reporter) work() (work report.Work) {
	if r.deps.Backups != nil {
		work.Backups = r.deps.Backups.Report()
	}
	work.FailingJobs, work.Failures = r.deps.Jobs.Failures(shownFailures)
	return work
}

// ShareWork is the jobs.Duty that lets each replica tell of the backups and the failing jobs. It writes only when those change.
func (r *Reporter) ShareWork(ctx context.Context, term kv.Term) {
	if r.deps.EtcdDirectory != "" {
		return
	}
	r.leading.Store(true)
	defer r.leading.Store(false)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		_, err := r.deps.DB.Update(accounting.With(ctx, accounting.Account{Reserve: true}), func(tx *kv.Tx) error {
			before := []byte("{}")
			shared, err := tx.Get(workKey)
			if err != nil {
				return err
			} else if shared != nil {
				before = shared.Value
			}
			work, err := json.Marshal(r.work())
			if err != nil || bytes.Equal(work, before) {
				return err
			}
			tx.Put(workKey, work)
			return term.Require(tx)
		})
		if err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Cannot tell the other replicas of the background work; trying again")
		}
	}, shareWorkEvery)
}
