// Package accounting says who pays for a request or a job, and what it holds of the server.
//
// An Account travels in the context, because Kubernetes' handlers lie between the filters that open it and the
// storage that charges it, and the context is all that they pass on. It is the only such value: anything
// that decides what a call does, rather than who pays for it, is an argument.
//
// Start with Account.
package accounting
