package authoring

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	apis "github.com/coppice-dev/coppice/apis/apis/v1alpha2"
	"github.com/coppice-dev/coppice/internal/kinds/apiexport"
)

// AllowLoss has the export's annotation name the schemas, and no longer any that the export has moved on from.
func AllowLoss(export *apis.APIExport, schemas ...string) {
	var named []string
	for _, resource := range export.Spec.Resources {
		if slices.Contains(schemas, resource.Schema) || apiexport.AllowsLoss(export, resource.Schema) {
			named = append(named, resource.Schema)
		}
	}
	if len(named) == 0 {
		delete(export.Annotations, apis.AllowDataLossAnnotation)
	} else {
		metav1.SetMetaDataAnnotation(&export.ObjectMeta, apis.AllowDataLossAnnotation, strings.Join(named, ","))
	}
}

// StoredVersions returns those of the schema's resource, if the export's status has any.
func StoredVersions(export *apis.APIExport, schema *apisv1alpha1.APIResourceSchema) []string {
	for _, resource := range export.Status.Resources {
		if resource.Group == schema.Spec.Group && resource.Name == schema.Spec.Names.Plural {
			return resource.StorageVersions
		}
	}
	return nil
}
