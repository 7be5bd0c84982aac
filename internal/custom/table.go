package custom

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/registry/customresource/tableconvertor"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/klog/v2"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/apiextensions"
)

var ageColumn = apisv1alpha1.PrinterColumn{
	Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp",
	Description: metav1.ObjectMeta{}.SwaggerDoc()["creationTimestamp"],
}

// table prints the name and the columns, or the name and the age if there are none.
func table(columns []apisv1alpha1.PrinterColumn) rest.TableConvertor {
	if len(columns) == 0 {
		columns = []apisv1alpha1.PrinterColumn{ageColumn}
	}
	stock := make([]apiextensionsv1.CustomResourceColumnDefinition, len(columns))
	for i, column := range columns {
		stock[i] = apiextensions.StockColumn(column)
	}
	convertor, err := tableconvertor.New(stock)
	if err != nil {
		// As in Kubernetes, the table ends before a column whose path does not parse.
		klog.V(2).InfoS("A printer column is invalid", "err", err)
	}
	return convertor
}

func scaleTable(scale *apiextensionsv1.CustomResourceSubresourceScale) rest.TableConvertor {
	columns := []apisv1alpha1.PrinterColumn{{Name: "Desired", Type: "integer", Description: "Number of desired replicas", JSONPath: ".spec.replicas"}}
	if scale.StatusReplicasPath != "" {
		columns = append(columns, apisv1alpha1.PrinterColumn{Name: "Available", Type: "integer", Description: "Number of actual replicas", JSONPath: ".status.replicas"})
	}
	return table(append(columns, ageColumn))
}
