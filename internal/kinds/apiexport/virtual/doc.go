// Package virtual serves an export's virtual workspace: one URL at which its provider reaches, in all consumers,
// the exported objects and those that it has been granted.
//
// Start with Enter in workspace.go, which authorizes a request. rule.go says how each resource appears, and claimed.go how claims limit it.
package virtual
