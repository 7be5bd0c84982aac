// Package filewatch keeps what is made from a user's files up to date. It polls: that works however a file is replaced, and on
// every file system.
//
// Start with Load in watcher.go. certificates.go applies it to the certificates that Kubernetes' server takes.
package filewatch
