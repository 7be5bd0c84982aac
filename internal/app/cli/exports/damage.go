package exports

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport/authoring"
	"github.com/coppice-dev/coppice/internal/resources/schemadiff"
)

// Break is one change that breaks consumers.
type Break struct {
	Text   string
	schema string
	damage schemadiff.Damage
}

// breakingError says what to do about the gravest of the changes.
func breakingError(breaks []Break) error {
	const refusal = "nothing was published, since that would break the export's consumers"
	for _, b := range breaks {
		if b.damage == schemadiff.VersionDropped {
			return fmt.Errorf("%s: keep the stored version beside a new one, and drop it once the server has migrated their objects",
				refusal)
		}
	}
	for _, b := range breaks {
		if b.damage == schemadiff.FieldNotConverted {
			return fmt.Errorf("%s: create an APIConversion named %s that moves or preserves the fields above, and export again",
				refusal, b.schema)
		}
	}
	return fmt.Errorf("%s: undo the changes above, put them in a new version, or add --force", refusal)
}

// damageIn returns the changes for which the server has refused an export.
func damageIn(err error) (breaks []Break) {
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok && refusal.ErrStatus.Details != nil {
		for _, cause := range refusal.ErrStatus.Details.Causes {
			if damage := schemadiff.Damage(cause.Type); damage == schemadiff.FieldRemoved ||
				damage == schemadiff.FieldNotConverted || damage == schemadiff.VersionDropped {
				breaks = append(breaks, Break{cause.Message, cause.Field, damage})
			}
		}
	}
	return breaks
}

// awaitMigration returns the export, or nil, once no migration is under way from a version that the request drops.
func (r Request) awaitMigration(ctx context.Context, c *client.Client, path logicalcluster.Path) (export *apis.APIExport, _ error) {
	err := c.Await(ctx, "the migration", r.Timeout, func() (reason string, err error) {
		if export, err = client.Exports.In(c, path).Find(ctx, r.Name); export == nil {
			return "", err
		}
		progress := export.Status.Conditions.Get(apis.StorageMigrated)
		if progress == nil || progress.Reason != apis.MigratingReason {
			return "", nil
		}
		for _, schema := range r.Schemas {
			for _, stored := range authoring.StoredVersions(export, schema) {
				if !slices.ContainsFunc(schema.Spec.Versions, func(v apisv1alpha1.APIResourceVersion) bool { return v.Name == stored }) {
					return progress.Message, nil
				}
			}
		}
		return "", nil
	})
	return export, err
}
