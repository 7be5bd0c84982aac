// Package placement answers one question: which shard owns a workspace.
//
// The first characters of an id name a shard. A workspace that is elsewhere, because it has been moved or is a home, has a
// Relocation. The root shard collects those, and every member follows them there.
//
// Start with the Placement interface, and Table, which implements it. registry.go stores relocations, and follow.go passes them on.
package placement
