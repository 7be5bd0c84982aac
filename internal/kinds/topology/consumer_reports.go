package topology

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/replication"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// An export's shard keeps a report from each shard that has had its consumers.
// The reports are part of the export's replication set, so a slice on any shard has them.

var reportKeys = kv.Indexes.In("reach")

func reportsOn(id logicalcluster.ID, export string) kv.Prefix {
	return reportKeys.In(string(id), export)
}

// report is stored as JSON: fields may be added, but never changed.
type report struct {
	Cluster  logicalcluster.ID `json:"cluster"`
	Export   string            `json:"export"`
	Identity string            `json:"identity"`
	Consumed bool              `json:"consumed"`
	// Revision is the reporting shard's, so that a report which arrives late changes nothing. The export's own shard needs none.
	Revision int64 `json:"revision,omitempty"`
}

var reportMethod = rpc.Method[report, struct{}]{Name: "consumed"}

func (c *Controller) installReach() {
	c.reports = kv.NewPrefixProjection(func(_ context.Context, entries []*kv.Entry) (map[string]report, int, error) {
		byShard, size := map[string]report{}, 0
		for _, entry := range entries {
			var one report
			if err := json.Unmarshal(entry.Value, &one); err != nil {
				return nil, 0, fmt.Errorf("%s is damaged: %w", entry.Key, err)
			}
			byShard[path.Base(string(entry.Key))], size = one, size+2*len(entry.Value)
		}
		return byShard, size, nil
	})
	reportMethod.Serve(c.deps.Peers, func(ctx context.Context, from joinfile.ID, news report) (struct{}, error) {
		_, err := c.deps.Objects.DB.Update(ctx, func(tx *kv.Tx) error {
			c.refreshing.AddAndRun(tx, string(news.Cluster), news.Export)
			return cmp.Or(tx.RequireWritable(string(news.Cluster)), c.takeReport(tx, from.Name, news))
		})
		return struct{}{}, err
	})
}

// SlicesOfWorkspace covers the index keys of this shard's slices of any export in a set's workspace.
func SlicesOfWorkspace(set replication.Set) kv.Prefix {
	return kv.Indexes.In("slice", string(set.Cluster))
}

// SlicesOfExport covers the index keys of this shard's slices of a set's export.
func SlicesOfExport(set replication.Set) kv.Prefix { return slicesOf(set.Cluster, set.Name) }

// ReportKeys returns where the reports on a set's export lie.
func ReportKeys(_ *kv.Reader, set replication.Set) ([]kv.Range, error) {
	return []kv.Range{reportsOn(set.Cluster, set.Name)}, nil
}

// FollowReport sees each change to the replica of one of ReportKeys, and has the slices here follow it.
func (c *Controller) FollowReport(tx *kv.Tx, set replication.Set, key kv.Key) {
	if reportsOn(set.Cluster, set.Name).Contains(key) {
		c.refreshing.Add(tx, string(set.Cluster), set.Name)
	}
}

// ObserveRemoteExport is ObserveExport for the replica of another shard's export.
func (c *Controller) ObserveRemoteExport(tx *kv.Tx, change object.Change) error {
	c.publishing.Add(tx, string(change.Cluster), change.Name)
	return nil
}

// takeReport stores a shard's report on one of this shard's exports.
func (c *Controller) takeReport(tx *kv.Tx, shard string, news report) error {
	export, err := c.exports.Export(&tx.Reader, news.Cluster, news.Export)
	if err != nil || export == nil || export.Status.IdentityHash != news.Identity {
		return err
	}
	key := reportsOn(news.Cluster, news.Export).Key(shard)
	entry, err := tx.Get(key)
	if err != nil {
		return err
	}
	known := report{Cluster: news.Cluster, Export: news.Export, Identity: news.Identity}
	if entry != nil {
		if err := json.Unmarshal(entry.Value, &known); err != nil {
			return err
		}
	}
	switch own := shard == c.deps.Peers.Self.Name; {
	case (own && known == news) || (!own && known.Identity == news.Identity && known.Revision >= news.Revision):
	case own && !news.Consumed:
		tx.Delete(key)
	default:
		encoded, err := json.Marshal(news)
		tx.Put(key, encoded)
		return err
	}
	return nil
}

// tellOwner has the export's shard know whether this one holds consumers, or clears the reports on an export that has gone.
func (c *Controller) tellOwner(job *jobs.Job, id logicalcluster.ID, name string) error {
	peers := c.deps.Peers
	revision := c.deps.Objects.DB.Revision()
	export, errExport := c.exports.Export(job.Reader, id, name)
	marker, errMarker := c.markers.Get(job.Reader, markerKey(id, name))
	if err := errors.Join(errExport, errMarker); err != nil {
		return err
	}
	if export == nil {
		return c.clearReports(job, id, name)
	}
	news := report{Cluster: id, Export: name, Identity: export.Status.IdentityHash, Consumed: marker != ""}
	if c.deps.Placement.Owns(id) {
		return job.Update(func(tx *kv.Tx) error { return c.takeReport(tx, peers.Self.Name, news) })
	}
	news.Revision = revision
	_, err := reportMethod.Call(job.Context(), peers, c.deps.Placement.KnownOwner(id), news)
	return job.RetryIfShardDown(err)
}

func (c *Controller) clearReports(job *jobs.Job, id logicalcluster.ID, name string) error {
	if !c.deps.Placement.Owns(id) {
		return nil
	}
	for entry, err := range job.Scan(reportsOn(id, name)) {
		if err == nil {
			err = job.Update(func(tx *kv.Tx) error {
				export, err := c.exports.Export(&tx.Reader, id, name)
				if err == nil && export == nil {
					tx.Delete(entry.Key)
				}
				return err
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// consumedOn returns which shards hold consumers of an export. This one knows that of itself first.
func (c *Controller) consumedOn(r *kv.Reader, id logicalcluster.ID, export *apis.APIExport) (map[string]bool, error) {
	reports, errReports := c.reports.Get(r,
		replication.Where(c.deps.Copies, apiexport.ExportSet(id, export.Name), reportsOn(id, export.Name)))
	marker, errMarker := c.markers.Get(r, markerKey(id, export.Name))
	consumed := map[string]bool{}
	for shard, one := range reports {
		consumed[shard] = one.Consumed && one.Identity == export.Status.IdentityHash
	}
	consumed[c.deps.Peers.Self.Name] = marker != ""
	return consumed, errors.Join(errReports, errMarker)
}
