// Package events serves Events. The core group and events.k8s.io show the same
// objects, which are stored in the core group's form and expire.
//
// Start with Install in events.go.
package events
