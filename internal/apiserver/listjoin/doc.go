// Package listjoin joins the encoded parts of a Kubernetes list, or Table, into one as they are sent.
//
// Start with Joiner in listjoin.go. Each encoding has a file.
package listjoin
