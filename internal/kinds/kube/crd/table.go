package crd

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/coppice-dev/coppice/internal/resources/builtin"
)

const wide = 1

var columns = []metav1.TableColumnDefinition{
	{Name: "Scope", Type: "string", Description: "Cluster/Namespaced"},
	{Name: "Versions", Type: "string", Description: "Served versions"},
	builtin.CreatedAtColumn,
	{Name: "Group", Type: "string", Priority: wide, Description: "API group"},
	{Name: "Kind", Type: "string", Priority: wide, Description: "CustomResource kind"},
	{Name: "ShortNames", Type: "string", Priority: wide, Description: "Short names"},
	{Name: "Established", Type: "boolean", Priority: wide, Description: "Established status"},
}

func cells(crd *definition) []any {
	var versions []string
	for _, v := range crd.Spec.Versions {
		switch {
		case v.Served && v.Storage:
			versions = append(versions, v.Name+"(storage)")
		case v.Served:
			versions = append(versions, v.Name)
		}
	}
	slices.Sort(versions)
	return []any{
		string(crd.Spec.Scope), strings.Join(versions, ","), builtin.CreatedAt(crd),
		crd.Spec.Group, crd.Spec.Names.Kind, strings.Join(crd.Spec.Names.ShortNames, ","), established(crd),
	}
}
