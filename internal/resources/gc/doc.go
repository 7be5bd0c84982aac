// Package gc deletes objects that depend on a deleted one: the dependents of an owner, and the contents of a namespace, workspace, CRD
// or binding. It reads only metadata, so it needs no schema and calls no webhook.
//
// Start with verdict.go, which decides what becomes of a dependent. collector.go turns writes into the jobs that act on those verdicts,
// and contents.go empties a container.
package gc
