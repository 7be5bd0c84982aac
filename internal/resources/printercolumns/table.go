package printercolumns

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types/ref"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/cel/common"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/klog/v2"

	apisv1alpha1 "github.com/coppice-dev/coppice/apis/apis/v1alpha1"
	"github.com/coppice-dev/coppice/internal/resources/crdtypes"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

// standInPath is what the upstream code is given for a column that has no JSONPath.
const standInPath = ".noSuchField"

// Table prints the name and the columns of objects that have the schema, which
// only expressions need. They are compiled when the first table is asked for.
func Table(columns []apisv1alpha1.PrinterColumn, root *structural.Structural) rest.TableConvertor {
	upstream := make([]apiextensionsv1.CustomResourceColumnDefinition, len(columns))
	hasExpressions := false
	for i, column := range columns {
		if column.Expression != "" {
			column.JSONPath, hasExpressions = standInPath, true
			column.Description = cmp.Or(column.Description, "Custom resource definition column (in CEL): "+column.Expression)
		}
		upstream[i] = crdtypes.UpstreamColumn(column)
	}
	paths := newPathTable(upstream)
	if !hasExpressions {
		return paths
	}
	return &table{paths, sync.OnceValues(func() (*computed, error) { return compileAll(columns, root) })}
}

// table has the upstream convertor lay out all cells, and then fills in those of expressions.
type table struct {
	paths    rest.TableConvertor
	computed func() (*computed, error)
}

// computed are the columns that have expressions.
type computed struct {
	self    *schema
	columns []computedColumn
}

type computedColumn struct {
	apisv1alpha1.PrinterColumn
	*program
	// cell is its place in a row.
	cell int
}

// compileAll leaves out an expression that fails, which was stored before such were checked. Its cells stay empty.
func compileAll(columns []apisv1alpha1.PrinterColumn, root *structural.Structural) (*computed, error) {
	compiler, err := newCompiler(root, environment.StoredExpressions)
	if err != nil {
		return nil, fmt.Errorf("cannot prepare the expressions of the printer columns: %w", err)
	}
	all := &computed{self: compiler.self}
	for i, column := range columns {
		if column.Expression == "" {
			continue
		}
		if program, err := compiler.compile(column); err != nil {
			klog.V(2).InfoS("A printer column is invalid", "column", column.Name, "err", err)
		} else {
			all.columns = append(all.columns, computedColumn{column, program, 1 + i})
		}
	}
	return all, nil
}

// ConvertToTable fails for no expression, but does when the request has ended.
func (t *table) ConvertToTable(ctx context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	out, err := t.paths.ConvertToTable(ctx, obj, options)
	if err != nil {
		return nil, err
	}
	computed, err := t.computed()
	if err != nil {
		return nil, err
	}
	var failure error
	spent := spentIn(ctx)
	for _, row := range out.Rows {
		self := variables{common.UnstructuredToVal(row.Object.Object.(runtime.Unstructured).UnstructuredContent(), computed.self)}
		for i := range computed.columns {
			column := &computed.columns[i]
			if column.cell >= len(row.Cells) {
				break
			}
			row.Cells[column.cell] = nil
			if spent.Cost >= tableBudget {
				warning.AddWarning(ctx, "", "some cells are empty because the expressions of the columns have spent "+
					"the request's budget: ask for fewer objects at a time, as with --chunk-size")
				continue
			}
			cell, cost, err := column.evaluate(ctx, self)
			spent.Cost += cost
			if err == nil {
				row.Cells[column.cell] = cell
			} else if failure == nil {
				failure = fmt.Errorf("column %q of %q: %w", column.Name, row.Cells[0], err)
			}
			if err := ctx.Err(); err != nil {
				return nil, err
			}
		}
	}
	if failure != nil {
		klog.V(4).InfoS("A table has empty cells", "first", failure)
	}
	return out, nil
}

func (c *computedColumn) evaluate(ctx context.Context, self variables) (cell any, cost uint64, err error) {
	result, details, err := c.ContextEval(ctx, self)
	cost = cellLimit // an evaluation that was stopped reports none
	if actual := details.ActualCost(); actual != nil {
		cost = *actual + 1
	}
	if err != nil {
		return nil, cost, err
	}
	var text renderer
	cell, err = text.cell(result, c.Type)
	return cell, cost + uint64(text.bytes/bytesPerUnit), err
}

// variables is the cel.Activation of one object.
type variables struct{ self ref.Val }

func (v variables) ResolveName(name string) (any, bool) { return v.self, name == selfName }
func (variables) Parent() cel.Activation                { return nil }

// spentIn gives a table that is no part of a list a budget of its own.
func spentIn(ctx context.Context) *object.TableSpent {
	if target := object.TargetFrom(ctx); target != nil && target.TableSpent != nil {
		return target.TableSpent
	}
	return &object.TableSpent{}
}
