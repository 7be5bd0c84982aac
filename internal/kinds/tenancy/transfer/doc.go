// Package transfer reads a workspace as it was at one revision, writes one in unseen, and erases one unseen.
// Snapshots, undeletion and moves all stand on it.
//
// Start with View in view.go, which reads. stage.go writes a copy under a Seal, and reveal.go has it come to light in one
// transaction. erase.go removes it again. Config lists all that a workspace has in the store beside its objects.
package transfer
