package retention

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	tenancy "github.com/coppice-dev/coppice/apis/tenancy/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/crossshard"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/scheduling"
	"github.com/coppice-dev/coppice/internal/kinds/tenancy/transfer"
	"github.com/coppice-dev/coppice/internal/sharding/directory"
	"github.com/coppice-dev/coppice/internal/sharding/placement"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Deps are what the package is given.
type Deps struct {
	Objects    *object.Store
	Jobs       *jobs.Queue
	Peers      *rpc.Peers
	Placement  placement.Placement
	Clusters   *directory.Directory
	Workspaces *object.TypedStore[tenancy.Workspace]
	Shards     *scheduling.Shards
	Links      *crossshard.Links
	Transfers  *transfer.Transfers
	// CheckWrite holds a Workspace to its tenant's limits.
	CheckWrite func(ctx context.Context, old, next *object.Stored) error
	// For is how long content is kept. With zero none is.
	For time.Duration
}

// Retention is safe for concurrent use.
type Retention struct {
	deps Deps

	keeping, undeleting jobs.Kind
}

// New registers the jobs, and answers other shards.
func New(deps Deps) *Retention {
	k := &Retention{deps: deps}
	k.keeping = deps.Jobs.Register("keep", func(job *jobs.Job) error { return k.Keep(job, logicalcluster.ID(job.Args[0])) }).ForTransfer()
	k.undeleting = deps.Jobs.Register("undelete", k.undelete).ForTransfer()
	findMethod.Serve(deps.Peers, k.answerFind)
	purgeMethod.Serve(deps.Peers, k.answerPurge)
	return k
}

var (
	// records has the key <parent>/<name>/<id>/<stamp> for each deletion, and byAge the same with the stamp first.
	records = kv.Indexes.In("deleted")
	byAge   = kv.Indexes.In("deleted-at")
)

// deletion names one deletion of a workspace, which may come back and be deleted again.
type deletion struct {
	Parent logicalcluster.ID `json:"parent"`
	Name   string            `json:"name"`
	ID     logicalcluster.ID `json:"id"`
	// Stamp is when it began, in Unix nanoseconds.
	Stamp string `json:"stamp"`
}

func deletionOf(args []string) deletion {
	return deletion{logicalcluster.ID(args[0]), args[1], logicalcluster.ID(args[2]), args[3]}
}

func (d deletion) args() []string { return []string{string(d.Parent), d.Name, string(d.ID), d.Stamp} }
func (d deletion) key() kv.Key    { return records.Key(d.args()...) }
func (d deletion) ageKey() kv.Key { return byAge.In(d.Stamp).Key(d.args()...) }

func (d deletion) time() time.Time {
	nanoseconds, _ := strconv.ParseInt(d.Stamp, 10, 64) // a damaged one has long expired
	return time.Unix(0, nanoseconds)
}

type state string

const (
	keeping    state = "keeping"
	kept       state = "kept"
	undeleting state = "undeleting"
	purging    state = "purging"
)

// record is stored and sent as JSON: fields may be added, but never changed.
type record struct {
	deletion
	State     state              `json:"state"`
	Tenant    logicalcluster.ID  `json:"tenant"`
	Workspace *tenancy.Workspace `json:"workspace,omitempty"`
	Objects   int64              `json:"objects,omitempty"`
	// Owner and ParentsTenant are those of the Workspace that it is coming back for.
	Owner         core.LogicalClusterOwner `json:"owner,omitzero"`
	ParentsTenant logicalcluster.ID        `json:"parentsTenant,omitempty"`
	// Expires is set in answers, by the shard whose flag counts.
	Expires time.Time `json:"expires,omitzero"`

	revision int64
}

// content is where its keys lie, each under the name that it had. The tenant comes first, since they count against its room.
func (r *record) content() kv.Prefix { return kv.Deleted.In(string(r.Tenant), string(r.ID), r.Stamp) }

// parseRecord returns nil for nil.
func parseRecord(entry *kv.Entry) (*record, error) {
	if entry == nil {
		return nil, nil
	}
	found := &record{revision: entry.Revision}
	if err := cmp.Or(entry.Err(), json.Unmarshal(entry.Value, found)); err != nil {
		return nil, fmt.Errorf("the record of a deleted workspace is damaged: %w", err)
	}
	return found, nil
}

// read returns nil if there is no record.
func (d deletion) read(r *kv.Reader) (*record, error) {
	entry, err := r.Get(d.key())
	if err != nil {
		return nil, err
	}
	return parseRecord(entry)
}

func (r *record) put(tx *kv.Tx, in state) error {
	next := *r
	next.State = in
	encoded, err := json.Marshal(next)
	tx.Put(r.key(), encoded)
	return err
}

func listRecords(r *kv.Reader, below kv.Prefix) (all []*record, _ error) {
	for entry, err := range r.Scan(below) {
		if err != nil {
			return nil, err
		}
		found, err := parseRecord(entry)
		if err != nil {
			return nil, err
		}
		all = append(all, found)
	}
	return all, nil
}
