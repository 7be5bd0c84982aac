// Package encryption keeps values encrypted at rest. It reads the keys, keeps a server with the wrong ones off a store, and
// writes the store's values again when they change.
//
// Start with Keys in keys.go, which encrypts and decrypts, and then Open in keeper.go, which holds the keys and the store to
// each other. rewrite.go has the jobs that follow a change of keys.
package encryption
