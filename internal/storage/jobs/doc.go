// Package jobs runs what cannot finish inside a request. A job is a key, written in the same transaction as its cause, so a
// restart finds all unfinished work with one range read.
//
// Start with Queue.Register and Kind.Add in queue.go, and then job.go for what a Handler can do. pool.go has the workers, which
// run only in the process that leads.
package jobs
