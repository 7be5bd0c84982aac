package customresource

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/registry/rest"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/resources/printercolumns"
)

var ageColumn = apisv1alpha1.PrinterColumn{
	Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp",
	Description: metav1.ObjectMeta{}.SwaggerDoc()["creationTimestamp"],
}

// table prints the name and the columns, or the name and the age if there are none.
func table(declared []apisv1alpha1.PrinterColumn, schema *structural.Structural) rest.TableConvertor {
	if len(declared) == 0 {
		declared = []apisv1alpha1.PrinterColumn{ageColumn}
	}
	return printercolumns.Table(declared, schema)
}

func scaleTable(scale *apiextensionsv1.CustomResourceSubresourceScale) rest.TableConvertor {
	declared := []apisv1alpha1.PrinterColumn{
		{Name: "Desired", Type: "integer", Description: "Number of desired replicas", JSONPath: ".spec.replicas"},
	}
	if scale.StatusReplicasPath != "" {
		declared = append(declared, apisv1alpha1.PrinterColumn{
			Name: "Available", Type: "integer", Description: "Number of actual replicas", JSONPath: ".status.replicas",
		})
	}
	return table(append(declared, ageColumn), nil)
}
