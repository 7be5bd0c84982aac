// Package kubeconfig changes the user's kubeconfig, and makes new ones.
//
// Start with Enter in contexts.go. patch.go edits the text in place, so comments stay.
package kubeconfig
