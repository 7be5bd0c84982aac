package exports

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/app/cli/client"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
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

// allowLoss has the export's annotation name the schemas, and no longer any that the export has moved on from.
func (p *Plan) allowLoss(schemas ...string) {
	var named []string
	for _, resource := range p.Export.Spec.Resources {
		if slices.Contains(schemas, resource.Schema) || apiexport.AllowsLoss(p.Export, resource.Schema) {
			named = append(named, resource.Schema)
		}
	}
	if len(named) == 0 {
		delete(p.Export.Annotations, apis.AllowDataLossAnnotation)
	} else {
		metav1.SetMetaDataAnnotation(&p.Export.ObjectMeta, apis.AllowDataLossAnnotation, strings.Join(named, ","))
	}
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
			for _, stored := range storedVersions(export, schema) {
				if !slices.ContainsFunc(schema.Spec.Versions, func(v apisv1alpha1.APIResourceVersion) bool { return v.Name == stored }) {
					return progress.Message, nil
				}
			}
		}
		return "", nil
	})
	return export, err
}

// storedVersions returns those of the schema's resource, if the export's status has any.
func storedVersions(export *apis.APIExport, schema *apisv1alpha1.APIResourceSchema) []string {
	for _, resource := range export.Status.Resources {
		if resource.Group == schema.Spec.Group && resource.Name == schema.Spec.Names.Plural {
			return resource.StorageVersions
		}
	}
	return nil
}
