// Package openapi builds the documents that describe a set of APIs. They hold
// nothing of any workspace, so all that have the same set share them.
//
// Start with Documents in openapi.go. v2.go joins a document from cached parts, and v3.go builds one for each group
// version.
package openapi
