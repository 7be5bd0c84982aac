// Package directwrite serves the commonest creates and applies with less work than Kubernetes' handlers, and on the request's own
// goroutine. Admission, validation and storage are the same. A request that is unusual, or that those handlers would
// refuse or warn about before admission, is passed on to them before anything has been done for it.
//
// Start with handler.go.
package directwrite
