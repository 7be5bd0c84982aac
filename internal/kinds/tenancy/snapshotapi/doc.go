// Package snapshotapi serves a workspace as it is at one revision, and takes one in as its user would write it by hand.
//
// Start with take.go, which reads. A restore is a hidden workspace (hidden.go) that a client fills batch by batch (restore.go).
// Each object passes authorization, admission and the write pipeline (admit.go), after it has lost what only the server may say
// (renew.go). check.go tells the client beforehand what is missing. The order, the file and the tree are the client's business.
package snapshotapi
