package builtin

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

var (
	// NameColumn comes first, unless a kind gives it another place.
	NameColumn = metav1.TableColumnDefinition{
		Name: "Name", Type: "string", Format: "name", Description: metav1.ObjectMeta{}.SwaggerDoc()["name"],
	}
	// AgeColumn is the usual last column. Its cell is Age.
	AgeColumn = metav1.TableColumnDefinition{
		Name: "Age", Type: "string", Description: metav1.ObjectMeta{}.SwaggerDoc()["creationTimestamp"],
	}
	// CreatedAtColumn is the only column of kinds that have nothing else to show. Its cell is CreatedAt.
	CreatedAtColumn = metav1.TableColumnDefinition{Name: "Created At", Type: "date", Description: AgeColumn.Description}
)

// Age says how long ago an object was created, as in "5m".
func Age(obj metav1.Object) string {
	return metatable.ConvertToHumanReadableDateType(obj.GetCreationTimestamp())
}

// CreatedAt says when an object was created.
func CreatedAt(obj metav1.Object) string {
	return obj.GetCreationTimestamp().UTC().Format(time.RFC3339)
}

type table[T any] struct {
	columns []metav1.TableColumnDefinition
	cells   func(*T) []any
}

func (t table[T]) ConvertToTable(_ context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	out := &metav1.Table{}
	placesName := slices.ContainsFunc(t.columns, func(c metav1.TableColumnDefinition) bool { return c.Format == NameColumn.Format })
	if wanted, ok := options.(*metav1.TableOptions); !ok || wanted == nil || !wanted.NoHeaders {
		if !placesName {
			out.ColumnDefinitions = append(out.ColumnDefinitions, NameColumn)
		}
		out.ColumnDefinitions = append(out.ColumnDefinitions, t.columns...)
	}
	if list, err := meta.ListAccessor(obj); err == nil {
		out.ResourceVersion, out.Continue, out.RemainingItemCount = list.GetResourceVersion(),
			list.GetContinue(), list.GetRemainingItemCount()
	} else {
		out.ResourceVersion = obj.(metav1.Object).GetResourceVersion()
	}
	var err error
	out.Rows, err = metatable.MetaToTableRow(obj, func(item runtime.Object, _ metav1.Object, name, _ string) ([]any, error) {
		if placesName {
			return t.cells(typed[T](item)), nil
		}
		return append([]any{name}, t.cells(typed[T](item))...), nil
	})
	return out, err
}
