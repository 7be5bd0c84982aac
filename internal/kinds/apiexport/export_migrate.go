package apiexport

import (
	"slices"

	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/resources/migration"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
)

// Each shard migrates its own objects, and keeps in its own published form of the export which versions they may have.

func (s *Kinds) installMigration() {
	s.migrating = s.deps.Jobs.Register("migrate-export", s.migrate).WithClusterAt(1)
	s.deps.Migrations.OnSurvey(kv.Exports, func(job *jobs.Job, entry *kv.Entry) error {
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

func (o *exportedResource) storage() string { return o.Outline.Spec.StorageVersion() }

func (o *exportedResource) migrated() bool { return len(o.Stored) == 1 }

// storedIn returns the versions in which one consumer's objects may lie, or nil if that is not known yet.
func (o *exportedResource) storedIn(id logicalcluster.ID) []string {
	if len(o.Lagging) > 0 && !slices.Contains(o.Lagging, id) {
		return []string{o.storage()}
	}
	return o.Stored
}

func union(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

// followVersions gives next what the shard knows of its stored versions, and starts the work that a changed resource needs.
func (s *Kinds) followVersions(tx *kv.Tx, ref exportRef, next *publishedExport) error {
	current, err := s.published.Get(&tx.Reader, ref.key())
	if err != nil {
		return err
	}
	var changed, unmigrated bool
	for i := range next.Resources {
		o := &next.Resources[i]
		o.Stored, o.Lagging = []string{o.storage()}, nil
		if current == nil || o.Virtual || IsRootExport(ref.cluster, ref.name) {
			continue
		}
		old := current.find(o.resource())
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
		changed = changed || redefined || old.Held != o.Held || current.Withdrawn
		unmigrated = unmigrated || (redefined && !o.migrated())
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

func (s *Kinds) migrate(job *jobs.Job) error {
	ref := refOfArgs(job.Args)
	current, err := s.published.Get(job.Reader, ref.key())
	if err != nil || current == nil {
		return err
	}
	var tasks []migration.Task
	for _, o := range current.Resources {
		if o.migrated() {
			continue
		}
		entry := current.entries[o.resource()]
		tasks = append(tasks, migration.Task{
			Entry: entry, Within: entry.Resource.All(),
			Covers: func(id logicalcluster.ID) (bool, error) { return s.serves(job.Reader, ref, id, o.resource()) },
			Settle: func(tx *kv.Tx, outcome *migration.Outcome) error {
				return s.editResource(tx, ref, &o, func(o *exportedResource) {
					before := o.Stored
					if before == nil {
						before = o.Outline.VersionNames()
					}
					o.Stored, o.Lagging = outcome.Stored(before, o.storage()), outcome.Lagging()
				})
			},
		})
	}
	return s.deps.Migrations.Run(job, tasks...)
}

// editResource changes the published resource that has the same name as like, if there is one.
func (s *Kinds) editResource(tx *kv.Tx, ref exportRef, like *exportedResource, change func(*exportedResource)) error {
	current, err := s.published.Get(&tx.Reader, ref.key())
	if err != nil || current == nil || current.find(like.resource()) == nil {
		return err
	}
	next := current.publishedExport
	next.Resources = slices.Clone(next.Resources)
	change(next.find(like.resource()))
	return s.writePublished(tx, ref, &next)
}

// adoptVersions has an export take over the migration of objects that another hands to it.
func (s *Kinds) adoptVersions(tx *kv.Tx, ref exportRef, held *exportedResource) error {
	if held.migrated() {
		return nil
	}
	s.migrating.Add(tx, ref.args()...)
	s.startReport(tx, ref)
	return s.editResource(tx, ref, held, func(o *exportedResource) {
		o.Lagging = nil
		if o.Stored == nil || held.Stored == nil {
			o.Stored = nil
		} else {
			o.Stored = union(o.Stored, held.Stored)
		}
	})
}
