package crd

import (
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"

	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/policy/admissionchain"
	"github.com/coppice-dev/coppice/internal/resources/migration"
	"github.com/coppice-dev/coppice/internal/storage/jobs"
	"github.com/coppice-dev/coppice/internal/storage/kv"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

func (d *definitions) installMigration() {
	d.migrating = d.deps.Jobs.Register("migrate-crd", d.migrate)
	d.deps.Migrations.OnSurvey(d.table.Resource.All(), func(job *jobs.Job, entry *kv.Entry) error {
		crd, err := d.table.Decode(job.Context(), entry)
		if err != nil || len(crd.Status.StoredVersions) < 2 {
			return err
		}
		return job.Update(func(tx *kv.Tx) error {
			d.migrating.Add(tx, string(object.RefOf(entry.Key).Cluster), crd.Name)
			return nil
		})
	})
}

func allowsLoss(crd *definition) bool {
	return crd.Annotations[apis.AllowDataLossAnnotation] == crd.Spec.StorageVersion()
}

// startMigration also follows a change that brings back a version, in which objects may have been left.
func (d *definitions) startMigration(tx *kv.Tx, id logicalcluster.ID, old, next *definition) error {
	if old == nil || (equality.Semantic.DeepEqual(old.Spec, next.Spec) && allowsLoss(old) == allowsLoss(next)) {
		return nil
	}
	if len(next.Status.StoredVersions) < 2 && !allowsLoss(next) && slices.Equal(served(old).VersionNames(), served(next).VersionNames()) {
		return nil
	}
	empty, err := tx.Empty(content(id, next)...)
	if empty {
		reportMigration(next, &migration.Outcome{})
	} else {
		d.migrating.Add(tx, string(id), next.Name)
	}
	return err
}

func (d *definitions) migrate(job *jobs.Job) error {
	id, name := logicalcluster.ID(job.Args[0]), job.Args[1]
	entry, err := d.entries.Get(job.Reader, d.table.Key(id, "", name))
	if err != nil || entry == nil || entry.Names.Plural == "" {
		return err
	}
	return d.deps.Migrations.Run(job, migration.Task{
		Entry: entry, Within: entry.Resource.In(id, ""),
		Settle: func(tx *kv.Tx, outcome *migration.Outcome) error {
			return d.table.Edit(tx, id, "", name, func(crd *definition) error {
				reportMigration(crd, outcome)
				return nil
			})
		},
	})
}

// reportMigration adds its condition only while objects fail.
func reportMigration(crd *definition, outcome *migration.Outcome) {
	// The upstream validation refuses every later write of a CRD that lists a version which it lacks.
	crd.Status.StoredVersions = slices.DeleteFunc(outcome.Stored(crd.Status.StoredVersions, crd.Spec.StorageVersion()),
		func(version string) bool {
			return !slices.Contains(served(crd).VersionNames(), version)
		})
	if outcome.Failed == 0 {
		crd.Status.Conditions = slices.DeleteFunc(crd.Status.Conditions, func(c apiextensionsv1.CustomResourceDefinitionCondition) bool {
			return c.Type == apis.StorageMigrated
		})
		return
	}
	setCondition(crd, apis.StorageMigrated, apiextensionsv1.ConditionFalse, apis.ObjectsFailedReason,
		fmt.Sprintf("objects that stay in their old version: %d; the first is %s: %s",
			outcome.Failed, object.RefOf(outcome.First[0].Key), outcome.Cause()))
}

// checkStoredVersions lets a client take a version off the list only if no object is stored in it.
func (d *definitions) checkStoredVersions(r *admissionchain.Request[definition]) error {
	removed := slices.DeleteFunc(slices.Clone(r.Old.Status.StoredVersions), func(version string) bool {
		return slices.Contains(r.New.Status.StoredVersions, version)
	})
	if len(removed) == 0 {
		return nil
	}
	for entry, err := range r.Scan(content(r.Cluster, r.Old)[0]) {
		if err != nil {
			return err
		}
		stored, err := d.deps.Objects.Open(r.Context(), entry)
		if err != nil {
			return err
		}
		if slices.Contains(removed, stored.Version) {
			return apierrors.NewInvalid(r.GetKind().GroupKind(), r.GetName(),
				field.ErrorList{field.Forbidden(field.NewPath("status", "storedVersions"),
					fmt.Sprintf("%s is still stored as %s: the server removes a version from this list once it has migrated all objects",
						stored.Ref, stored.Version))})
		}
	}
	return nil
}
