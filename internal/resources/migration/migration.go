package migration

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/internal/resources/catalog"
	"github.com/coppice-dev/coppice/internal/resources/customresource"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// Migrator is safe for concurrent use once the server has been assembled.
type Migrator struct {
	objects   *object.Store
	catalog   *catalog.Catalog
	surveying jobs.Kind
	surveys   map[kv.Prefix]func(*jobs.Job, *kv.Entry) error
}

// New returns the migrator of a store.
func New(objects *object.Store, apis *catalog.Catalog, queue *jobs.Queue) *Migrator {
	m := &Migrator{objects: objects, catalog: apis, surveys: map[kv.Prefix]func(*jobs.Job, *kv.Entry) error{}}
	m.surveying = queue.Register("survey", m.survey)
	return m
}

// RequireStorageVersion reads the resource's definition through tx. So once a new storage version
// is committed, nothing enters the store in another, and one pass finds all that is left.
func (m *Migrator) RequireStorageVersion(tx *kv.Tx, change object.Change) error {
	if change.New == nil ||
		(change.Old != nil && change.Old.Version == change.New.Version && change.Old.SchemaHash == change.New.SchemaHash) {
		return nil
	}
	entry, err := m.catalog.Lookup(&tx.Reader, change.Cluster, change.Resource.GroupResource())
	if err != nil || entry == nil {
		return err
	}
	// An object that was read through an earlier schema than its own has lost the newer fields.
	current := func(stored *object.Stored) bool { return strings.HasPrefix(entry.Hash, stored.SchemaHash) }
	if change.New.Version != entry.StorageVersion ||
		(change.Old != nil && change.Old.SchemaHash != "" && current(change.Old) && !current(change.New)) {
		stale := apierrors.NewServiceUnavailable(
			fmt.Sprintf("the schema of %s has changed during the request, and nothing was written; try again", change.Resource))
		stale.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
		return stale
	}
	if change.Old == nil || change.Old.Version == change.New.Version || entry.AllowsLoss {
		return nil
	}
	return refuseStranded(&tx.Reader, entry, change.Old, change.New)
}

// refuseStranded protects an object whose version was removed before it had been migrated. It can still be deleted.
func refuseStranded(r *kv.Reader, entry *catalog.Entry, old, next *object.Stored) error {
	if meta, err := next.Meta(); err != nil || object.Terminating(meta) {
		return err
	}
	definition, err := load(r, entry)
	if err != nil {
		return err
	}
	fields, err := definition.Stranded(old)
	if err != nil || len(fields) == 0 {
		return err
	}
	return apierrors.NewForbidden(entry.GroupResource(), old.Name, fmt.Errorf(
		"it is stored as %s, which the API no longer has, so this write would drop %.500s: the API's owner must bring back %[1]s, "+
			"with its conversion, until the object has been migrated",
		old.Version, strings.Join(fields, ", ")))
}

func load(r *kv.Reader, entry *catalog.Entry) (customresource.Versioned, error) {
	implementation, err := entry.Load(r.WithoutPreconditions())
	if err != nil {
		return nil, err
	}
	return implementation.(customresource.Versioned), nil // only definitions have versions to migrate
}

// surveyedKey says that the survey has been started in this store.
var surveyedKey = kv.Meta.Key("surveyed")

// OnSurvey has visit see each key below prefix once, to start the migrations that a release without them has left. It is for assembly only.
func (m *Migrator) OnSurvey(prefix kv.Prefix, visit func(*jobs.Job, *kv.Entry) error) {
	m.surveys[prefix] = visit
}

// StartSurvey does nothing if the store has had one.
func (m *Migrator) StartSurvey(ctx context.Context) error {
	_, err := m.objects.DB.Update(ctx, func(tx *kv.Tx) error {
		started, err := tx.Get(surveyedKey)
		if err == nil && started == nil {
			tx.Put(surveyedKey, nil)
			m.surveying.Add(tx, "versions")
		}
		return err
	})
	return err
}

func (m *Migrator) survey(job *jobs.Job) error {
	prefixes := slices.Collect(maps.Keys(m.surveys))
	return job.WalkAll(prefixes, func(entry *kv.Entry) error {
		i := slices.IndexFunc(prefixes, func(prefix kv.Prefix) bool { return prefix.Contains(entry.Key) })
		return m.surveys[prefixes[i]](job, entry)
	})
}
