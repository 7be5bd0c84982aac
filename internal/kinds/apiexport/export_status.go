package apiexport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	conditions "github.com/coppice-dev/coppice/apis/conditions/v1alpha1"
	"github.com/coppice-dev/coppice/internal/resources/migration"
	"github.com/coppice-dev/coppice/internal/sharding/joinfile"
	"github.com/coppice-dev/coppice/internal/sharding/rpc"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// shardReport is what one shard has stored for an export, by resource. The export's own shard asks for it when it needs it.
type shardReport map[string]*storedReport

type storedReport struct {
	// Hash, Versions and Held are those of the shard's exported resource.
	Hash     string   `json:"hash"`
	Versions []string `json:"versions,omitempty"`
	Held     string   `json:"held,omitempty"`
	// Occupied is set if there is any object.
	Occupied bool   `json:"occupied,omitempty"`
	Unseen   int64  `json:"unseen,omitempty"`
	Failed   int64  `json:"failed,omitempty"`
	Cause    string `json:"cause,omitempty"`
}

// storedMethod takes an export's identity, cluster and name.
var storedMethod = rpc.Method[[3]string, shardReport]{Name: "stored-versions"}

func (s *Kinds) installProgress() {
	s.reporting = s.deps.Jobs.Register("export-status", s.report).WithClusterAt(1)
	storedMethod.Serve(s.deps.Peers, func(ctx context.Context, from joinfile.ID, args [3]string) (shardReport, error) {
		ref := refOfArgs(args[:])
		if s.deps.Placement.KnownOwner(ref.cluster) != from.Name {
			return nil, rpc.Refusal("the shard %q does not hold the workspace %q", from.Name, ref.cluster)
		}
		return s.ownReport(s.deps.Objects.DB.Read(ctx), ref)
	})
}

// summary is the part of a report that needs no look at objects.
func (r *publishedExport) summary() shardReport {
	report := shardReport{}
	for _, o := range r.Resources {
		report[o.resource().String()] = &storedReport{Hash: o.Hash, Versions: o.Stored, Held: o.Held}
	}
	return report
}

func (s *Kinds) ownReport(r *kv.Reader, ref exportRef) (shardReport, error) {
	if err := s.deps.Objects.DB.Sync(r.Context()); err != nil {
		return nil, err
	}
	current, errPublished := s.published.Get(r, ref.key())
	job, errJob := r.Get(s.migrating.Key(ref.args()...))
	if err := errors.Join(errPublished, errJob); err != nil || current == nil {
		return nil, err
	}
	progress, err := migration.ParseProgress(string(cmp.Or(job, &kv.Entry{}).Value))
	if err != nil {
		return nil, err
	}
	report := current.summary()
	for _, o := range current.Resources {
		name, objects := o.resource().String(), current.entries[o.resource()].Resource.All()
		occupied, err := r.Occupied([]kv.Prefix{objects}, 0)
		if err != nil {
			return nil, err
		}
		report[name].Occupied = len(occupied) > 0
		if o.migrated() {
			continue
		}
		unseen, failures, err := progress[name].Left(r, objects)
		if err != nil {
			return nil, err
		}
		report[name].Unseen, report[name].Failed, report[name].Cause = unseen, failures.Failed, failures.Cause()
	}
	return report, nil
}

// reports returns this shard's and, for its own export, those of all others that answer. The error is that of one which does not.
func (s *Kinds) reports(r *kv.Reader, ref exportRef) ([]shardReport, error) {
	peers := s.deps.Peers
	shards := []string{peers.Self.Name}
	if s.deps.Placement.Owns(ref.cluster) {
		shards = union(shards, peers.MemberList().Present())
	}
	const timeout = 10 * time.Second
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	reports, errs := make([]shardReport, len(shards)), make([]error, len(shards))
	var asking sync.WaitGroup
	for i, shard := range shards {
		if shard != peers.Self.Name {
			asking.Go(func() { reports[i], errs[i] = storedMethod.Call(ctx, peers, shard, [3]string(ref.args())) })
		}
	}
	self := slices.Index(shards, peers.Self.Name)
	reports[self], errs[self] = s.ownReport(r, ref)
	asking.Wait()
	return reports, cmp.Or(errs[self], cmp.Or(errs...))
}

// startReport returns false for another shard's export.
func (s *Kinds) startReport(tx *kv.Tx, ref exportRef) bool {
	owns := s.deps.Placement.Owns(ref.cluster)
	if owns {
		s.reporting.Add(tx, ref.args()...)
	}
	return owns
}

// report keeps the export's status up to date until every shard serves its schemas, and has nothing left to migrate.
func (s *Kinds) report(job *jobs.Job) error {
	ref := refOfArgs(job.Args)
	current, err := s.published.Get(job.Reader, ref.key())
	if err != nil || current == nil || current.Withdrawn {
		return err
	}
	reports, err := s.reports(job.Reader, ref)
	var missing string
	if outage, down := errors.AsType[*kv.Outage](err); down {
		missing = outage.Of + " is unavailable"
	} else if err != nil {
		return err
	}
	err = job.Update(func(tx *kv.Tx) error {
		if isCurrent, err := job.Current(tx); err != nil || !isCurrent {
			return err
		}
		return s.writeStatus(tx, ref, &current.publishedExport, reports, missing)
	})
	if err != nil || (missing == "" && current.settled(reports)) {
		return err
	}
	// Nothing wakes this job when another shard gets on, so it looks again, less often as time passes.
	started, err := time.Parse(time.RFC3339Nano, job.Checkpoint())
	if err != nil {
		return job.ContinueFrom(time.Now().UTC().Format(time.RFC3339Nano))
	}
	job.RetryAfter(min(max(time.Since(started)/4, 100*time.Millisecond), 15*time.Second))
	job.WaitFor(ref.key())
	return nil
}

func (r *publishedExport) settled(reports []shardReport) bool {
	for _, report := range reports {
		for _, o := range r.Resources {
			if one := report[o.resource().String()]; one != nil && (one.Hash != o.Hash || len(one.Versions) != 1) {
				return false
			}
		}
	}
	return true
}

// writeStatus adds up the reports. If missing says why there are not all of them, no version leaves the status.
func (s *Kinds) writeStatus(tx *kv.Tx, ref exportRef, of *publishedExport, reports []shardReport, missing string) error {
	return s.Exports.Edit(tx, ref.cluster, "", ref.name, func(export *apis.APIExport) error {
		if export.Status.IdentityHash == ref.identity {
			reportHolds(&export.Status, of, reports)
			reportMigration(&export.Status, of, reports, missing)
		}
		return nil
	})
}

func reportHolds(status *apis.APIExportStatus, of *publishedExport, reports []shardReport) {
	var holds []string
	for _, o := range of.Resources {
		for _, report := range reports {
			if one := report[o.resource().String()]; one != nil && one.Held != "" {
				holds = append(holds, one.Held)
			}
		}
	}
	if len(holds) > 0 {
		status.Conditions.MarkFalse(apis.SchemasPublished, "WouldDamageObjects", conditions.SeverityError, strings.Join(union(holds), "; "))
	} else if status.Conditions.Get(apis.SchemasPublished) != nil {
		status.Conditions.MarkTrue(apis.SchemasPublished)
	}
}

// reportMigration leaves the status of an export alone until that first has something to migrate.
func reportMigration(status *apis.APIExportStatus, of *publishedExport, reports []shardReport, missing string) {
	var (
		resources        []apis.ResourceStatus
		moving, failures []string
	)
	for _, o := range of.Resources {
		name := o.resource().String()
		sum := apis.ResourceStatus{Group: o.resource().Group, Name: o.resource().Resource, StorageVersions: []string{o.storage()}}
		cause, complete := "", missing == ""
		for _, report := range reports {
			if one := report[name]; one != nil {
				cause = cmp.Or(cause, one.Cause)
				complete = complete && one.Versions != nil
				sum.StorageVersions = union(sum.StorageVersions, one.Versions)
				sum.RemainingObjects += one.Unseen + one.Failed
				sum.FailedObjects += one.Failed
			}
		}
		for _, before := range status.Resources {
			if !complete && before.Group == sum.Group && before.Name == sum.Name {
				sum.StorageVersions = union(sum.StorageVersions, before.StorageVersions)
			}
		}
		resources = append(resources, sum)
		if sum.FailedObjects > 0 {
			failures = append(failures,
				fmt.Sprintf("%d of the %s cannot be migrated, the first because %s", sum.FailedObjects, name, cause))
		} else if len(sum.StorageVersions) > 1 {
			moving = append(moving, fmt.Sprintf("%s are being moved to %s", name, o.storage()))
		}
	}
	switch {
	case len(failures) > 0:
		status.Conditions.MarkFalse(apis.StorageMigrated, apis.ObjectsFailedReason, conditions.SeverityError, strings.Join(failures, "; "))
	case len(moving) > 0:
		status.Conditions.MarkFalse(apis.StorageMigrated, apis.MigratingReason, conditions.SeverityInfo,
			strings.TrimSuffix(strings.Join(append(moving, missing), "; "), "; "))
	case status.Conditions.Get(apis.StorageMigrated) == nil:
		return
	default:
		status.Conditions.MarkTrue(apis.StorageMigrated)
	}
	status.Resources = resources
}
