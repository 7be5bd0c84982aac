// Package fsck finds what must never be in a store: orphaned keys, indexes that
// disagree with their objects, broken workspace links and unreadable values.
//
// It works from the format as docs/internals/storage.md describes it, and not from the code that
// writes the keys, so that a fault of that code shows. Every state between two
// transactions of a server must pass, so the data may be that of a busy or a crashed one.
//
// Start with Run in check.go. gather.go reads the keys, and each other file checks one sort of them. This is "coppice
// check".
package fsck
