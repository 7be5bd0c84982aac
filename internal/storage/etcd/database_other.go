//go:build !linux

package etcd

// readAhead is a flag that only Linux has.
const readAhead = 0
