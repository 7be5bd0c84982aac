package printercolumns

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/cel/environment"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
)

var annotationPath = field.NewPath("metadata", "annotations").Key(crdtypes.ColumnExpressionsAnnotation)

// WithPaths returns versions whose columns pass the upstream validation, which demands a JSONPath of each.
func WithPaths(versions []crdtypes.Version) []crdtypes.Version {
	return edited(versions, func(_ string, column *apisv1alpha1.PrinterColumn) {
		column.JSONPath = cmp.Or(column.JSONPath, standInPath)
	})
}

// Validate checks what columns have beyond Kubernetes' fields, and the
// annotation. old is nil for a new definition. An update that touches none of
// this passes, so that whatever has been stored can still be deleted.
func Validate(ctx context.Context, crd, old *crdtypes.CustomResourceDefinition) (errs field.ErrorList) {
	const key = crdtypes.ColumnExpressionsAnnotation
	if old != nil && crd.Annotations[key] == old.Annotations[key] && equality.Semantic.DeepEqual(crd.Spec.Versions, old.Spec.Versions) {
		return nil
	}
	if count := countExpressions(Override(crd.Spec.Versions, crd.Annotations)); count > maxExpressions {
		return field.ErrorList{
			field.Forbidden(field.NewPath("spec", "versions"),
				fmt.Sprintf("%d columns have expressions, and at most %d may", count, maxExpressions)),
		}
	}
	expressions, err := parseOverrides(crd.Annotations)
	if err != nil {
		errs, expressions = append(errs, invalidAnnotation("must be JSON of the form {version: {column name: expression}}: %v", err)), nil
	}
	for i := range crd.Spec.Versions {
		v := &crd.Spec.Versions[i]
		errs = append(errs, validateVersion(ctx, v, expressions[v.Name], field.NewPath("spec", "versions").Index(i))...)
	}
	for _, name := range slices.Sorted(maps.Keys(expressions)) {
		if !slices.ContainsFunc(crd.Spec.Versions, func(v crdtypes.Version) bool { return v.Name == name }) {
			errs = append(errs, invalidAnnotation("there is no version %q", name))
		}
	}
	return errs
}

// maxExpressions bounds the time and memory that one definition's programs take.
const maxExpressions = 256

func countExpressions(versions []crdtypes.Version) (count int) {
	for _, v := range versions {
		for _, column := range v.AdditionalPrinterColumns {
			if column.Expression != "" {
				count++
			}
		}
	}
	return count
}

func invalidAnnotation(format string, args ...any) *field.Error {
	return field.Invalid(annotationPath, field.OmitValueType{}, fmt.Sprintf(format, args...))
}

func validateVersion(ctx context.Context, v *crdtypes.Version, overrides map[string]string, path *field.Path) (errs field.ErrorList) {
	if count := len(v.AdditionalPrinterColumns); count > maxColumns {
		return field.ErrorList{field.TooMany(path.Child("additionalPrinterColumns"), count, maxColumns)}
	}
	check := newCheck(ctx, v)
	for i, column := range v.AdditionalPrinterColumns {
		at := path.Child("additionalPrinterColumns").Index(i).Child("expression")
		if err := checkPath(column.JSONPath); err != nil {
			errs = append(errs,
				field.Invalid(path.Child("additionalPrinterColumns").Index(i).Child("jsonPath"), field.OmitValueType{}, err.Error()))
		}
		override, overridden := overrides[column.Name]
		switch {
		case column.JSONPath == "" && column.Expression == "":
			errs = append(errs, field.Required(at, "a column needs exactly one of jsonPath and expression"))
		case column.JSONPath != "" && column.Expression != "":
			errs = append(errs, field.Forbidden(at, "a column needs exactly one of jsonPath and expression"))
		case overridden && column.Expression != "":
			errs = append(errs, invalidAnnotation("overrides only a jsonPath, but %s is set", at))
		case overridden:
			column.Expression = override
			if err := check(column); err != nil {
				errs = append(errs, invalidAnnotation("as %s, of the column %q: %v", at, column.Name, err))
			}
		case column.Expression != "":
			if err := check(column); err != nil {
				errs = append(errs, field.Invalid(at, column.Expression, err.Error()))
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		if !slices.ContainsFunc(v.AdditionalPrinterColumns, func(column apisv1alpha1.PrinterColumn) bool { return column.Name == name }) {
			errs = append(errs, invalidAnnotation("version %s has no column %q", v.Name, name))
		}
	}
	return errs
}

// newCheck returns the check of a version's expressions. Most versions have none, so it prepares on the first.
func newCheck(ctx context.Context, v *crdtypes.Version) func(apisv1alpha1.PrinterColumn) error {
	prepare := sync.OnceValues(func() (*compiler, error) {
		_, root, err := v.Structural()
		if err != nil {
			return nil, err
		}
		return newCompiler(root, environment.NewExpressions)
	})
	return func(column apisv1alpha1.PrinterColumn) error {
		compiler, err := prepare()
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return fmt.Errorf("cannot be checked against the schema: %w", err)
		}
		program, err := compiler.compile(column)
		if err == nil && program.worstCase > estimateLimit {
			return fmt.Errorf("estimated cost exceeds the budget of %d by a factor of %.3g: simplify the expression, "+
				"or add maxItems, maxProperties and maxLength to the lists, maps and strings that it reads",
				estimateLimit, float64(program.worstCase)/estimateLimit)
		}
		return err
	}
}
