// Package etcd implements kv.Engine twice: on an etcd inside the process, and on an external cluster.
//
// Start with Embed in embedded.go, or Connect in external.go. Both commit through client.go. The embedded engine reads and
// watches its member's key space directly, checks its files before it opens them (inspect.go), and stops writing before the
// disk is full (disk.go). The external one lifts etcd's alarm when space has been freed (alarm.go).
package etcd
