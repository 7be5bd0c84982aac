package topology

import (
	"context"
	"errors"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// A report is sent when its news changes, and a restore takes one side back to before that.
// So when either shard turns out to have gone back, each report between the two is made again.

// exportName is one of the caller's exports.
type exportName struct {
	Cluster logicalcluster.ID `json:"cluster"`
	Export  string            `json:"export"`
}

// askMethod asks for a report. A shard that has lost its last consumer has no key left that would remind it.
var askMethod = rpc.Method[exportName, struct{}]{Name: "report-again"}

func (c *Controller) installRereport() {
	peers := c.deps.Peers
	c.rereporting = c.deps.Jobs.Register("reports", c.rereport)
	askMethod.Serve(peers, func(ctx context.Context, from joinfile.ID, asked exportName) (struct{}, error) {
		if c.deps.Placement.KnownOwner(asked.Cluster) != from.Name {
			return struct{}{}, rpc.Refusal("the shard %q does not hold the workspace %q", from.Name, asked.Cluster)
		}
		_, err := c.deps.Objects.DB.Update(ctx, func(tx *kv.Tx) error {
			c.publishing.Add(tx, string(asked.Cluster), asked.Export)
			return nil
		})
		return struct{}{}, err
	})
}

// ReportAgain renews the reports between this shard and another, after either has been restored.
func (c *Controller) ReportAgain(tx *kv.Tx, shard string) { c.rereporting.Add(tx, shard) }

func (c *Controller) rereport(job *jobs.Job) error {
	peers, other := c.deps.Peers, job.Args[0]
	return job.RetryIfShardDown(job.WalkAll([]kv.Prefix{markerKeys, reportKeys}, func(entry *kv.Entry) (err error) {
		if reportKeys.Contains(entry.Key) {
			if parts := reportKeys.Split(entry.Key); parts[2] == other {
				_, err = askMethod.Call(job.Context(), peers, other, exportName{logicalcluster.ID(parts[0]), parts[1]})
			}
		} else if parts := markerKeys.Split(entry.Key); c.deps.Placement.KnownOwner(logicalcluster.ID(parts[0])) == other {
			err = job.Update(func(tx *kv.Tx) error {
				c.publishing.Add(tx, parts...)
				return nil
			})
		}
		if errors.Is(err, rpc.ErrRemoved) {
			return nil
		}
		return err
	}))
}
