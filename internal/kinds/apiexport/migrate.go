package apiexport

import (
	"slices"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/migration"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Each shard migrates its own objects, and keeps in its own record of the export which versions they may have.

func (s *Sharing) installMigration() {
	s.migrating = s.env.Jobs.Register("migrate-export", s.migrate).WithClusterAt(1)
	s.env.Migrations.OnSurvey(kv.Exports, func(job *jobs.Job, entry *kv.Entry) error {
		ref := refOfArgs(kv.Exports.Split(entry.Key))
		if IsRootExport(ref.cluster, ref.name) {
			return nil
		}
		return job.Update(func(tx *kv.Tx) error {
			s.migrating.Add(tx, ref.args()...)
			s.notifying.Add(tx, string(ref.cluster), ref.name)
			s.startReport(tx, ref)
			return nil
		})
	})
}

func (o *offer) storage() string { return o.Outline.Spec.StorageVersion() }

func (o *offer) migrated() bool { return len(o.Stored) == 1 }

// storedIn returns the versions in which one consumer's objects may lie, or nil if that is not known yet.
func (o *offer) storedIn(id logicalcluster.ID) []string {
	if len(o.Lagging) > 0 && !slices.Contains(o.Lagging, id) {
		return []string{o.storage()}
	}
	return o.Stored
}

func union(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

// followVersions gives next what the shard knows of its stored versions, and starts the work that a changed offer needs.
func (s *Sharing) followVersions(tx *kv.Tx, ref exportRef, next *record) error {
	current, err := s.records.Get(&tx.Reader, ref.key())
	if err != nil {
		return err
	}
	var changed, unmigrated bool
	for i := range next.Offers {
		o := &next.Offers[i]
		o.Stored, o.Lagging = []string{o.storage()}, nil
		if current == nil || IsRootExport(ref.cluster, ref.name) {
			continue
		}
		old := current.offer(o.resource())
		if old == nil {
			continue
		}
		o.Stored = union(old.Stored, o.Stored)
		if old.Stored == nil {
			o.Stored = nil
		}
		if old.storage() == o.storage() {
			o.Lagging = old.Lagging
		}
		redefined := old.Hash != o.Hash || old.AllowsLoss != o.AllowsLoss
		changed, unmigrated = changed || redefined || old.Held != o.Held || current.Withdrawn, unmigrated || (redefined && !o.migrated())
	}
	if unmigrated {
		s.migrating.Add(tx, ref.args()...)
	}
	if !changed || !s.startReport(tx, ref) {
		return nil
	}
	// The answer to the provider's write must not still say that all is migrated.
	return s.writeStatus(tx, ref, next, []shardReport{next.summary()}, "the other shards have not been asked yet")
}

func (s *Sharing) migrate(job *jobs.Job) error {
	ref := refOfArgs(job.Args)
	current, err := s.records.Get(job.Reader, ref.key())
	if err != nil || current == nil {
		return err
	}
	var tasks []migration.Task
	for _, o := range current.Offers {
		if o.migrated() {
			continue
		}
		entry := current.entries[o.resource()]
		tasks = append(tasks, migration.Task{
			Entry: entry, Within: entry.Resource.All(),
			Covers: func(id logicalcluster.ID) (bool, error) { return s.serves(job.Reader, ref, id, o.resource()) },
			Settle: func(tx *kv.Tx, outcome *migration.Outcome) error {
				return s.editOffer(tx, ref, &o, func(o *offer) {
					before := o.Stored
					if before == nil {
						before = o.Outline.VersionNames()
					}
					o.Stored, o.Lagging = outcome.Stored(before, o.storage()), outcome.Lagging()
				})
			},
		})
	}
	return s.env.Migrations.Run(job, tasks...)
}

// editOffer changes the record's offer of the same resource as like, if there is one.
func (s *Sharing) editOffer(tx *kv.Tx, ref exportRef, like *offer, change func(*offer)) error {
	current, err := s.records.Get(&tx.Reader, ref.key())
	if err != nil || current == nil || current.offer(like.resource()) == nil {
		return err
	}
	next := current.record
	next.Offers = slices.Clone(next.Offers)
	change(next.offer(like.resource()))
	return s.writeRecord(tx, ref, &next)
}

// adoptVersions has an export take over the migration of objects that another hands to it.
func (s *Sharing) adoptVersions(tx *kv.Tx, ref exportRef, held *offer) error {
	if held.migrated() {
		return nil
	}
	s.migrating.Add(tx, ref.args()...)
	s.startReport(tx, ref)
	return s.editOffer(tx, ref, held, func(o *offer) {
		o.Lagging = nil
		if o.Stored == nil || held.Stored == nil {
			o.Stored = nil
		} else {
			o.Stored = union(o.Stored, held.Stored)
		}
	})
}
