package printercolumns

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/registry/customresource/tableconvertor"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/klog/v2"
)

const (
	// maxColumns bounds those of one version.
	maxColumns = 300
	// A JSONPath can copy all of its object into a cell. So the columns are filled a few at a time, until their text passes tableBytes.
	columnsAtOnce, tableBytes = 8, 8 << 20
)

// checkPath refuses a JSONPath whose results can multiply.
func checkPath(path string) error {
	if len(path) > 1024 || strings.Count(path, "..") > 1 || strings.Count(path, ",") > 4 || strings.Contains(path, "{") {
		return errors.New(`may have at most 1024 characters, one "..", four commas and no "{"`)
	}
	return nil
}

// pathTable has an upstream convertor for each group of columns.
type pathTable []rest.TableConvertor

// newPathTable ends, as Kubernetes does, before a column whose path is invalid.
func newPathTable(columns []apiextensionsv1.CustomResourceColumnDefinition) (groups pathTable) {
	columns = columns[:min(len(columns), maxColumns)]
	if bad := slices.IndexFunc(columns, func(c apiextensionsv1.CustomResourceColumnDefinition) bool {
		return checkPath(c.JSONPath) != nil
	}); bad >= 0 {
		columns = columns[:bad]
	}
	for {
		n := min(len(columns), columnsAtOnce)
		group, err := tableconvertor.New(columns[:n])
		if err != nil {
			klog.V(2).InfoS("A printer column is invalid", "err", err)
		}
		groups, columns = append(groups, group), columns[n:]
		if err != nil || len(columns) == 0 {
			return groups
		}
	}
}

// ConvertToTable implements rest.TableConvertor.
func (groups pathTable) ConvertToTable(ctx context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	out, err := groups[0].ConvertToTable(ctx, obj, options)
	if err != nil {
		return nil, err
	}
	spent := spentIn(ctx)
	for _, group := range groups[1:] {
		more, err := group.ConvertToTable(ctx, obj, options)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		// Each group starts with the name.
		out.ColumnDefinitions = append(out.ColumnDefinitions, more.ColumnDefinitions[min(1, len(more.ColumnDefinitions)):]...)
		for i := range more.Rows {
			for _, cell := range more.Rows[i].Cells[1:] {
				text, _ := cell.(string)
				spent.Bytes += len(text)
				if spent.Bytes > tableBytes {
					cell = nil
				}
				out.Rows[i].Cells = append(out.Rows[i].Cells, cell)
			}
		}
	}
	if spent.Bytes > tableBytes {
		warning.AddWarning(ctx, "",
			"some cells are empty because the table has too much text: ask for fewer objects at a time, as with --chunk-size")
	}
	return out, nil
}
