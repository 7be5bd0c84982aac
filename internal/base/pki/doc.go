// Package pki makes the certificates of a server that was given none, and of its members.
//
// Start with NewAuthority and Pair.Issue in pki.go. expiry.go says when a certificate must be renewed.
package pki
