package printercolumns

import (
	"errors"
	"slices"

	"sigs.k8s.io/json"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
)

// overrides are the expressions of the annotation, by version and column.
type overrides map[string]map[string]string

func parseOverrides(annotations map[string]string) (parsed overrides, err error) {
	text, ok := annotations[crdtypes.ColumnExpressionsAnnotation]
	if !ok {
		return nil, nil
	}
	duplicates, err := json.UnmarshalStrict([]byte(text), &parsed)
	return parsed, errors.Join(append(duplicates, err)...)
}

// Override returns the versions with the annotation's expressions in place of
// their JSONPaths. It ignores what Validate refuses, which older data may hold.
func Override(versions []crdtypes.Version, annotations map[string]string) []crdtypes.Version {
	expressions, err := parseOverrides(annotations)
	if err != nil || expressions == nil {
		return versions
	}
	return edited(versions, func(version string, column *apisv1alpha1.PrinterColumn) {
		if expression := expressions[version][column.Name]; expression != "" {
			column.JSONPath, column.Expression = "", expression
		}
	})
}

// edited returns a copy in which each column has been edited. It shares all else.
func edited(versions []crdtypes.Version, edit func(version string, column *apisv1alpha1.PrinterColumn)) []crdtypes.Version {
	versions = slices.Clone(versions)
	for i := range versions {
		v := &versions[i]
		v.AdditionalPrinterColumns = slices.Clone(v.AdditionalPrinterColumns)
		for j := range v.AdditionalPrinterColumns {
			edit(v.Name, &v.AdditionalPrinterColumns[j])
		}
	}
	return versions
}
