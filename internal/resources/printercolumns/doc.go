// Package printercolumns prints the tables of custom resources, whose columns are
// JSONPaths as in Kubernetes, or CEL expressions.
//
// Start with table.go.
package printercolumns
