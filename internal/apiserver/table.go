package apiserver

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/registry/rest"

	core "github.com/coppice-dev/coppice/apis/core/v1alpha1"
	"github.com/coppice-dev/coppice/internal/base/logicalcluster"
	"github.com/coppice-dev/coppice/internal/storage/object"
)

var workspaceColumn = metav1.TableColumnDefinition{Name: "Workspace", Type: "string", Description: "The path of the object's workspace."}

// withWorkspaceColumn has the tables of a request across workspaces start with each object's workspace.
func (h *handler) withWorkspaceColumn(scope *handlers.RequestScope) *handlers.RequestScope {
	if scope.TableConvertor == nil {
		return scope
	}
	across := *scope
	across.TableConvertor = tableAcross{h, scope.TableConvertor}
	return &across
}

type tableAcross struct {
	handler *handler
	own     rest.TableConvertor
}

func (t tableAcross) ConvertToTable(ctx context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	table, err := t.own.ConvertToTable(ctx, obj, options)
	if err != nil {
		return nil, err
	}
	if len(table.ColumnDefinitions) > 0 { // only the first event of a watch has them
		table.ColumnDefinitions = slices.Concat([]metav1.TableColumnDefinition{workspaceColumn}, table.ColumnDefinitions)
	}
	r := t.handler.DB.Read(ctx)
	for i := range table.Rows {
		row := &table.Rows[i]
		name := row.Object.Object.(metav1.Object).GetAnnotations()[core.ClusterAnnotation]
		info, err := t.handler.Clusters.Get(r, logicalcluster.ID(name))
		if err != nil {
			return nil, object.APIError(err)
		}
		if info != nil { // one that has gone keeps its id
			name = string(info.Path)
		}
		row.Cells = slices.Concat([]any{name}, row.Cells)
	}
	return table, nil
}
